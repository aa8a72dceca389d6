"""The callers that the config names."""

import re
from typing import Any, Literal, Self

from sova.model.call import Standing
from sova.model.files import FileHabits
from sova.model.settings import BadSetting, Settings
from sova.net.coap.settings import OscoreSettings
from sova.net.tls import TRUST_DOMAIN
from sova.security.filters import TopicFilter
from sova.security.rights import Right, blank_as_empty, refuse_blank

MIN_KEY_LENGTH = 8
WORKLOAD = re.compile(rf"(?:spiffe|wimse)://{TRUST_DOMAIN.pattern}(?:/(?!\.\.?(?:/|$))[A-Za-z0-9._-]+)+")
_DID = re.compile(r"did:(?:\*|(?:key|web|wba)(?::[\w.%-]+)*:(?:[\w.%-]+|\*))", re.A)


class WorkloadPattern(str):
    """A star stands only for whole segments, so that `/prod/*` cannot take in `/production`."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not WORKLOAD.fullmatch(re.sub(r"/\*$", "/any", str(value))):
            raise ValueError("expected a SPIFFE or WIMSE id, which may end in /*, like spiffe://example.org/billing")
        return cls(value)

    @property
    def domain(self) -> str:
        return self.split("/")[2]


class DidPattern(str):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not _DID.fullmatch(str(value)):
            raise ValueError("expected a did:key, did:web or did:wba, which may end in :*, like did:web:example.org")
        return cls(value)


class CallerSettings(Settings, frozen=True, kw_only=True):
    key: str = ""
    """At least 8 characters, sent as `Authorization: Bearer KEY`. An entry with no credential at all is for the keys
    that are issued in its name."""
    issuer: str = ""
    """A name from `identity.issuers`, whose tokens match if they have this `subject` and these `claims`."""
    subject: str = ""
    """The `sub` of its tokens, which may end in `*`."""
    claims: dict[str, Any] = {}
    """What its tokens must hold: each value, or a list or a `scope` with it. Write a nested claim as `outer.inner`."""
    workload: WorkloadPattern | None = None
    """The SPIFFE or WIMSE id in its certificate, which may end in `/*`."""
    did: DidPattern | None = None
    """Its did:key, did:web or did:wba, which may end in `:*`."""
    oscore: OscoreSettings | None = None
    """Its secret for CoAP."""
    kind: Literal["human", "agent"] | None = None
    """Whether it is a person, which rules and agents see. By default, what its credential suggests."""
    slice: str = ""
    """The one from `slices` in which its calls run. By default, `default`."""
    allow: tuple[Right, ...] | None = None
    """The only agents, or skills, that it may call. By default, all that its standing permits."""
    publish: tuple[TopicFilter, ...] = ()
    """The topics to which it may publish."""
    subscribe: tuple[TopicFilter, ...] = ()
    """The topics that it may read, besides those of the agents that it may call."""
    files: FileHabits | None = None
    """Whether it takes large files as links or as bytes."""
    admin: bool = False
    """It may manage Sova, and see every task."""
    peer: bool = False
    """It is another gateway, which may call only federated and public agents."""
    reserve: int = 0
    """Seats that a peer's systems may reserve here, over all agents. They are kept for its slice."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        refuse_blank(value, "subject", "claims")
        return blank_as_empty(value, "allow")

    def __post_init__(self) -> None:
        key = self.key.strip()
        if bool(self.issuer) != bool(self.subject or self.claims):
            raise ValueError('give `issuer` together with `subject` or `claims`; `subject: "*"` matches all its tokens')
        for name, value in self.claims.items():
            if not isinstance(value, str | int):
                raise BadSetting(("claims", name), "expected one value; write a nested claim as `outer.inner: value`")
        if self.key and (len(key) < MIN_KEY_LENGTH or not (key.isascii() and key.isprintable())):
            raise BadSetting(
                ("key",),
                f"a key needs {MIN_KEY_LENGTH} or more ASCII characters; `openssl rand -hex 24` makes a good one",
            )
        has_lists = self.allow is not None or self.publish or self.subscribe
        for_issued_keys = not (self.admin or self.peer) and (self.slice or self.kind or self.files or has_lists)
        if not (key or self.issuer or self.workload or self.did or self.oscore or for_issued_keys):
            raise ValueError("`key` is missing; add it, or an `issuer`, a `workload` or a `did`")
        if self.reserve < 0 or (self.reserve and not (self.peer and self.slice)):
            raise BadSetting(("reserve",), "expected a number of seats, for a `peer` with a `slice` to keep them for")
        if self.admin and self.peer:
            raise ValueError("a caller cannot be both `admin` and `peer`; remove one")
        if self.admin and self.allow is not None:
            raise BadSetting(("allow",), "an admin may call every agent; remove `allow` or `admin`")
        if self.admin and (self.publish or self.subscribe):
            raise ValueError("an admin may use every topic; remove `publish` and `subscribe`, or `admin`")

    @property
    def standing(self) -> Standing:
        return Standing.ADMIN if self.admin else Standing.PEER if self.peer else Standing.MEMBER
