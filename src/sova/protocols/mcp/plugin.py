from sova.protocols.plugin import Plugin


class Mcp(Plugin): ...
