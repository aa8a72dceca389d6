"""All that a protocol outside this package may import. docs/how-to/write-a-protocol.md says how each is used.

A release that changes any of it says so in the changelog. The modules behind it may move at any time.
"""

from sova.directory.endpoint import Endpoint, Errand, Reports
from sova.directory.settings import AgentSettings
from sova.exchange.ticket import Ticket
from sova.model import errors, json
from sova.model.content import Artifact, Message, Part, Request
from sova.model.description import Description, Interface, Skill
from sova.model.lifecycle import State
from sova.model.settings import BadSetting, Duration, Settings, Size
from sova.model.task import ArtifactUpdate, Note, Status, StatusUpdate, Task
from sova.net.asgi import HttpRequest, headers_of, status_of
from sova.protocols.chat.caller import error_of, frames, id_headers
from sova.protocols.chat.prose import text_of
from sova.protocols.chat.stream import Events, status
from sova.protocols.plugin import Plugin
from sova.protocols.site import explained
from sova.protocols.upstream import Reach, Upstream, read_http_status, read_object
from sova.telemetry import Access

__all__ = [
    "Access", "AgentSettings", "Artifact", "ArtifactUpdate", "BadSetting", "Description", "Duration", "Endpoint",
    "Errand", "Events", "HttpRequest", "Interface", "Message", "Note", "Part", "Plugin", "Reach", "Reports", "Request",
    "Settings", "Size", "Skill", "State", "Status", "StatusUpdate", "Task", "Ticket", "Upstream", "error_of",
    "errors", "explained", "frames", "headers_of", "id_headers", "json", "read_http_status", "read_object", "status",
    "status_of", "text_of",
]  # fmt: skip
