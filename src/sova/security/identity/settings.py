from sova.model.settings import Settings


class IdentitySettings(Settings, frozen=True, kw_only=True): ...
