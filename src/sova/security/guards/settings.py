from sova.model.settings import Settings


class GuardsSettings(Settings, frozen=True, kw_only=True): ...
