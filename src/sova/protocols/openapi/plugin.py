from sova.protocols.plugin import Plugin


class OpenApi(Plugin): ...
