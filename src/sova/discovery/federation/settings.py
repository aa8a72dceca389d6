from sova.model.settings import Settings


class PeerSettings(Settings, frozen=True, kw_only=True): ...
