"""Sova: a gateway and directory for AI agents."""

TYPE_CHECKING = False  # Importing `typing` for it would be most of what `import sova` costs.

if TYPE_CHECKING:
    from sova.connector import Connector as Connector
    from sova.connector import connect as connect
    from sova.model.content import Part as Part
    from sova.model.errors import CallerFault as CallerFault
    from sova.model.errors import SovaError as SovaError
    from sova.model.errors import Unavailable as Unavailable
    from sova.model.lifecycle import State as State
    from sova.protocols.python.context import Context as Context
    from sova.protocols.python.decorator import agent as agent
    from sova.protocols.python.endings import Fail as Fail
    from sova.protocols.python.endings import Reject as Reject
    from sova.protocols.python.values import File as File
    from sova.sdk.asynchronous import AsyncClient as AsyncClient
    from sova.sdk.directory import Directory as Directory
    from sova.sdk.events import AsyncSubscription as AsyncSubscription
    from sova.sdk.events import Event as Event
    from sova.sdk.results import Chunk as Chunk
    from sova.sdk.results import Found as Found
    from sova.sdk.results import Result as Result
    from sova.sdk.results import TaskFailed as TaskFailed
    from sova.sdk.results import TaskSummary as TaskSummary
    from sova.sdk.results import TaskTimeout as TaskTimeout
    from sova.sdk.stream import AsyncStream as AsyncStream
    from sova.sdk.synchronous import Client as Client
    from sova.sdk.synchronous import Stream as Stream
    from sova.sdk.synchronous import Subscription as Subscription
else:
    _EXPORTS = {
        "connector": ("Connector", "connect"),
        "model.content": ("Part",),
        "model.errors": ("CallerFault", "SovaError", "Unavailable"),
        "model.lifecycle": ("State",),
        "protocols.python.context": ("Context",),
        "protocols.python.decorator": ("agent",),
        "protocols.python.endings": ("Fail", "Reject"),
        "protocols.python.values": ("File",),
        "sdk.asynchronous": ("AsyncClient",),
        "sdk.directory": ("Directory",),
        "sdk.events": ("AsyncSubscription", "Event"),
        "sdk.results": ("Chunk", "Found", "Result", "TaskFailed", "TaskSummary", "TaskTimeout"),
        "sdk.stream": ("AsyncStream",),
        "sdk.synchronous": ("Client", "Stream", "Subscription"),
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        """Loads each on first use. Type checkers do not see this, so they still catch a misspelt name."""
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module 'sova' has no attribute {name!r}")
        return getattr(import_module(f"sova.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_MODULES]
