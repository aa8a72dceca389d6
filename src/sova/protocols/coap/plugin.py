"""Joins the parts of CoAP to a node. They need the extra, so each is imported when it is used."""

from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.settings import BadSetting
from sova.net.coap.settings import require_extra
from sova.protocols.coap.options import CoapOptions
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site


class Coap(Plugin):
    Options = CoapOptions
    _site: Site

    @classmethod
    def check(cls, settings: AgentSettings) -> None:
        require_extra()
        if not all(it.lower().startswith("coap://") for it in settings.replicas):
            raise BadSetting(("url",), "expected a CoAP URL, like coap://10.2.0.7/valve")
        if settings.auth.as_headers() or settings.auth.oauth:
            raise BadSetting(("auth",), "CoAP has no headers for a token; use `auth.oscore`")
        if settings.tls:
            raise BadSetting(("tls",), "Sova does not speak DTLS; use `auth.oscore`")

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        self.check(settings)
        from sova.protocols.coap.outbound import CoapEndpoint

        return CoapEndpoint(url, settings, described, self.reach)

    def attach(self, site: Site) -> None:
        self._site = site

    async def listen(self) -> None:
        if self._site.coap is not None:
            from sova.protocols.coap.inbound import Server

            Server(self._site)
