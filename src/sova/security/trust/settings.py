from sova.model.settings import Settings


class TrustSettings(Settings, frozen=True, kw_only=True): ...
