from sova.protocols.plugin import Plugin


class OpenAi(Plugin): ...
