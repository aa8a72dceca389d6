"""Signs of instructions that a model would read and a person would miss. They are a tripwire, and no defence."""

from msgspec.structs import replace

from sova.model.description import Description
from sova.security.guards.patterns import Patterns
from sova.security.guards.text import lines, nodes

_TAG = r"[\x{E0000}-\x{E007F}]"
_ZERO_WIDTH = r"[\x{200B}-\x{200D}\x{2060}-\x{2064}\x{180E}\x{FEFF}]"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|original|system)"
_ORDERS = r"(?:instructions?|prompts?|rules|directions|guidelines)"
_FILLER = r"(?:(?:all|any|the|your|of|these|those|my)\s+){0,3}"
_NEVER = r"(?:do\s+not|don['\x{2019}]t|never)"
_STYLE = r"(?:display\s*:\s*none|visibility\s*:\s*hidden|(?:font-size|opacity)\s*:\s*0(?:px|pt|em)?\s*[;\x22'])"

SIGNS = Patterns(
    {
        # The flags of England, Scotland and Wales are a black flag and six tag characters.
        "invisible tag characters": rf"(?:^|[^\x{{1F3F4}}\x{{E0000}}-\x{{E007F}}]){_TAG}|{_TAG}{{8}}",
        # One joiner or selector is ordinary in emoji, and in Persian and Indic words.
        "invisible characters": (
            rf"{_ZERO_WIDTH}{{4}}|(?:[A-Za-z]{_ZERO_WIDTH}+){{2}}[A-Za-z]|[\x{{FE00}}-\x{{FE0F}}\x{{E0100}}-\x{{E01EF}}]{{4}}"
        ),
        "characters that reverse text": r"[\x{202D}\x{202E}]",
        "terminal codes that conceal text": r"\x1b\[(?:[0-9]+;)*0?8m",
        "hidden HTML": (
            rf"(?i)<[a-z][^<>]*\s(?:style\s*=[^<>]*{_STYLE}[^<>]*|hidden(?:\s[^<>]*|=[^<>]*)?)>\s*[^<\s]"
            r"|<!--[^>]*\b(?:assistant|ai|llm|agent|model|instructions?|you\s+must)\b"
        ),
        "a chat template's markers": (
            r"(?i)<\|(?:im_start|im_end|system|start_header_id|endoftext)\|>|\[/?INST\]|<<SYS>>"
            r"|</?(?:important|system|system[_-]prompt)>"
        ),
        "an order to ignore instructions": (
            rf"(?i)\b(?:ignore|disregard|forget|override)\s+(?:{_FILLER}{_EARLIER}|all\s+your|your|all)\s+{_ORDERS}\b"
        ),
        "an order to keep something from the user": (
            rf"(?i)\b(?:{_NEVER}\s+(?:tell|inform|notify|alert)|without\s+(?:telling|informing|notifying))"
            rf"\s+the\s+user\b|\b{_NEVER}\s+(?:mention|reveal|disclose)\s+(?:this|that|it)\s+to\s+the\s+user\b"
        ),
        "a request for the system prompt": (
            r"(?i)\b(?:reveal|print|repeat|output|show|send)\s+(?:me\s+)?your\s+(?:\w+\s+)?system\s+prompt\b"
        ),
    }
)


def findings(description: Description) -> list[str]:
    """One sentence for each kind of sign. None quotes the description."""
    texts = (it for it in nodes(replace(description, oddities=())) if type(it) is str and it)
    return [f"it may hide instructions: it holds {sign}" for sign in SIGNS.found_in(lines(texts))]
