from sova.protocols.plugin import Plugin


class AgUi(Plugin): ...
