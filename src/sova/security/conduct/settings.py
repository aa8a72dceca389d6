from sova.model.settings import Settings


class ConductSettings(Settings, frozen=True, kw_only=True): ...
