"""Reads a datagram from anyone, at a bounded cost in time and memory."""

from aiocoap import Message, OptionNumber
from aiocoap.error import UnparsableMessage
from aiocoap.numbers import ContentFormat

MAX_OPTIONS = 64
MAX_TOKEN = 8
_REPEATABLE = frozenset({OptionNumber.URI_PATH, OptionNumber.URI_QUERY})
_UNDERSTOOD = _REPEATABLE | {OptionNumber[it] for it in ("URI_HOST", "URI_PORT", "ACCEPT", "BLOCK1", "BLOCK2")}
"""The critical options."""
_SLACK = 256
_ENUMS = [(it._value2member_map_, frozenset(it._value2member_map_)) for it in (OptionNumber, ContentFormat)]


def parse(datagram: bytes) -> Message | None:
    _forget_unknown_numbers()
    try:
        return Message.decode(datagram) if _is_modest(datagram) else None
    except (UnparsableMessage, ValueError, IndexError):
        return None


def unknown_option(message: Message) -> int | None:
    """A critical one, for which the message must be refused. One too many counts as that (RFC 7252, 5.4.5)."""
    previous = None
    for number in (it.number for it in message.opt.option_list()):
        if number & 1 and number not in (_REPEATABLE if number == previous else _UNDERSTOOD):
            return int(number)
        previous = number
    return None


def _is_modest(datagram: bytes) -> bool:
    """Steps over the options (RFC 7252, 3.1)."""
    at = 4 + (token := datagram[0] & 15)
    for _ in range(MAX_OPTIONS + 1):
        if at >= len(datagram) or datagram[at] == 0xFF:
            return token <= MAX_TOKEN and at <= len(datagram) and datagram[at : at + 2] != b"\xff"
        delta, length = divmod(datagram[at], 16)
        at += 1 + max(0, delta - 12)
        if length > 12:
            extended = datagram[at : at + length - 12]
            length = len(extended) + int.from_bytes(extended) + (13 if length == 13 else 269)
        at += length
    return False


def _forget_unknown_numbers() -> None:
    """aiocoap keeps an object for every option number and Content-Format that it is ever sent."""
    for members, known in _ENUMS:
        if len(members) > len(known) + _SLACK:
            for number in members.keys() - known:
                del members[number]
