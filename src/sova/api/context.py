"""What a route of `/api` is given."""

from dataclasses import dataclass

from sova.directory.directory import Directory
from sova.directory.listings import Listing
from sova.model.call import Caller
from sova.model.json import Object
from sova.net.asgi import HttpRequest
from sova.protocols.site import Site
from sova.security.logins import Logins
from sova.telemetry import Access


@dataclass(slots=True)
class Context:
    site: Site
    directory: Directory
    logins: Logins
    caller: Caller
    access: Access
    request: HttpRequest
    body: bytes = b""
    """Byte for byte, once it has been read."""

    def agent_url(self, name: str) -> str:
        return self.site.agent_url(name, self.request.headers)

    def summary(self, listing: Listing) -> Object:
        """What both a listing and a search tell of an entry."""
        about = listing.description
        return {
            "url": self.agent_url(listing.record.name),
            "title": about.name,
            "description": about.description,
            "skills": [skill.name or skill.id for skill in about.skills],
            "protocols": sorted({it.protocol for it in about.interfaces} - {""}),
            "availability": listing.availability,
            "callable": listing.callable,
            "facts": listing.facts,
            "trust": listing.record.trust,
        }
