"""The addresses that a description names, as Sova can use them. No I/O."""

from collections.abc import Sequence

from yarl import URL

from sova.model.errors import Unsupported
from sova.net.address import HttpUrl, is_loopback
from sova.protocols.upstream import origin_of


def absolute(location: str, beside: URL | None) -> URL | None:
    """A document's URL for something, if Sova can use it."""
    try:
        url = beside.with_query(None).join(URL(location)) if beside else URL(location)
        return None if "{" in location else URL(HttpUrl.parse(url.with_fragment(None)))
    except ValueError:
        return None


def server_of(servers: Sequence[str], document: URL | None) -> URL:
    """Prefers the one at which the document is. One that says localhost is there too, as in a container."""
    urls = [url for it in servers if (url := absolute(it, document))]
    if not urls:
        raise Unsupported("the API's description names no server that Sova can use; give the agent a `url`")
    if document is None:
        return urls[0]
    url = next((it for it in urls if origin_of(it) == origin_of(document)), urls[0])
    is_local = url.host in ("0.0.0.0", "::") or (is_loopback(url.host or "") and url.host != document.host)
    behind_tls = (url.host, url.scheme, url.port, document.scheme) == (document.host, "http", 80, "https")
    return document.with_path(url.raw_path, encoded=True) if is_local or behind_tls else url
