"""The forms of an A2A card over which signatures are made. No I/O.

The specification (8.4.1) keeps empty values in required fields, and a2a-sdk drops every empty value. The SDK also
drops the fields that it does not know, so a signature that fits may still leave part of the card unsigned.
"""

from decimal import Decimal
from typing import Any

import rfc8785

from sova.model.json import Object

_KEPT = True
"""A field that is required or has explicit presence, which the specification keeps although it holds a default."""
_ANY = "*"


def _message(kept: str = "", plain: str = "", **inner: Any) -> Object:
    """Each field's name, whether it is kept when empty, and the fields of the messages in it."""
    leaves = {name: (name in kept.split(), None) for name in f"{kept} {plain}".split()}
    return leaves | {name: it if type(it) is tuple else (False, it) for name, it in inner.items()}


_REQUIREMENT = _message(schemes={_ANY: (_KEPT, _message(plain="list"))})
_FLOWS = _message(
    authorizationCode=_message("authorizationUrl tokenUrl scopes", "refreshUrl pkceRequired"),
    clientCredentials=_message("tokenUrl scopes", "refreshUrl"),
    implicit=_message(plain="authorizationUrl refreshUrl scopes"),
    password=_message(plain="tokenUrl refreshUrl scopes"),
    deviceCode=_message("deviceAuthorizationUrl tokenUrl scopes", "refreshUrl"),
)
_SCHEME = _message(
    apiKeySecurityScheme=_message("location name", "description"),
    httpAuthSecurityScheme=_message("scheme", "description bearerFormat"),
    oauth2SecurityScheme=_message(plain="description oauth2MetadataUrl", flows=(_KEPT, _FLOWS)),
    openIdConnectSecurityScheme=_message("openIdConnectUrl", "description"),
    mtlsSecurityScheme=(_KEPT, _message(plain="description")),
)
_EXTENSION = _message("params", "uri description required")
_SKILL = _message("id name description tags", "examples inputModes outputModes", securityRequirements=_REQUIREMENT)
CARD = _message(
    "name description version documentationUrl iconUrl defaultInputModes defaultOutputModes",
    supportedInterfaces=(_KEPT, _message("url protocolBinding protocolVersion", "tenant")),
    provider=_message("url organization"),
    capabilities=(_KEPT, _message("streaming pushNotifications extendedAgentCard", extensions=_EXTENSION)),
    securitySchemes={_ANY: (_KEPT, _SCHEME)},
    securityRequirements=_REQUIREMENT,
    skills=(_KEPT, _SKILL),
)
OLD_FIELDS = frozenset(
    (
        "url",
        "preferredTransport",
        "protocolVersion",
        "additionalInterfaces",
        "supportsAuthenticatedExtendedCard",
        "security",
    )
)
_OLD_DEFAULTS = {"preferredTransport": "JSONRPC", "protocolVersion": "0.3.0"}


def unsigned(card: Object) -> Object:
    return {name: it for name, it in card.items() if name != "signatures"}


def spec_form(card: Object, *, unknown: bool) -> Object:
    """With `unknown`, fields that A2A 1.0 does not define stay."""
    form: Object = _without_defaults(unsigned(card), CARD, unknown)
    return form


def sdk_form(card: Object) -> Object:
    return _without_empties(spec_form(card, unknown=False)) or {}


def forms(card: Object) -> list[Object]:
    """All that a signer may have signed, the fullest first. The last is that of a2a-sdk 0.3."""
    old = {name: it for name, it in unsigned(card).items() if it != _OLD_DEFAULTS.get(name)}
    spec = (spec_form(card, unknown=it) for it in (True, False))
    return [unsigned(card), *spec, sdk_form(card), _without_empties(old) or {}]


def canonical(value: Any) -> bytes:
    """RFC 8785. Raises ValueError or OverflowError for a number that no double holds."""
    return rfc8785.dumps(_with_doubles(value))


def _without_defaults(value: Any, fields: Object | None, unknown: bool) -> Any:
    if fields is not None and type(value) is list:
        return [_without_defaults(it, fields, unknown) for it in value]
    if fields is None or type(value) is not dict:
        return value
    form = {}
    for name, it in value.items():
        if field := fields.get(_ANY) or fields.get(name):
            is_kept, inner = field
            if it or (is_kept and it is not None):
                form[name] = _without_defaults(it, inner, unknown)
        elif unknown:
            form[name] = it
    return form


def _without_empties(value: Any) -> Any:
    if type(value) is dict:
        return {name: kept for name, it in value.items() if (kept := _without_empties(it)) is not None} or None
    if type(value) is list:
        return [kept for it in value if (kept := _without_empties(it)) is not None] or None
    return None if value == "" else value


def _with_doubles(value: Any) -> Any:
    if type(value) is dict:
        return {name: _with_doubles(it) for name, it in value.items()}
    if type(value) is list:
        return list(map(_with_doubles, value))
    return float(value) if type(value) in (int, Decimal) else value
