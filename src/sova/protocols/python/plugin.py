from sova.protocols.plugin import Plugin


class Python(Plugin): ...
