"""Files in an S3-compatible bucket. botocore signs the requests, and Sova's own client sends them."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from urllib.parse import quote
from xml.sax.saxutils import escape, unescape

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from yarl import URL

from sova.exchange.files import source
from sova.exchange.files.settings import S3_PART, S3Settings
from sova.model.errors import AgentFault, StoreUnavailable, Unreachable
from sova.model.files import StorageFull
from sova.net.asgi import STALL_TIMEOUT
from sova.net.client import Client, Response, Route
from sova.store.files.index import FileRecord
from sova.store.files.place import Chunks, blocks

log = logging.getLogger(__name__)

ATTEMPTS, PAUSE = 3, 0.2
MAX_ANSWER = 2**20
_FULL = ("QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded")
_TROUBLE = (Unreachable, AgentFault, TimeoutError)


class _Passing(StoreUnavailable):
    """Worth another try."""


class Bucket:
    name = "s3"
    memory = 3 * S3_PART

    def __init__(self, settings: S3Settings, client: Client) -> None:
        self._base, self._client = str(URL(settings.url)).rstrip("/"), client
        self._signer = S3SigV4Auth(Credentials(settings.access_key, settings.secret_key), "s3", settings.region)
        self._route = Route(lambda _: True, tls=settings.tls)

    async def write(self, record: FileRecord, chunks: Chunks, begun: Callable[[str], Awaitable[None]]) -> None:
        """The next part is received while the last is sent."""
        parts = blocks(chunks, S3_PART)
        part = await anext(parts)
        if len(part) < S3_PART:
            await self._ask("PUT", record, "", part)
            return
        _, answer = await self._ask("POST", record, "?uploads=")
        if not (upload := _element("UploadId", answer)):
            raise StoreUnavailable("the S3 store did not name the upload; does `files.s3.url` lead to a bucket?")
        await begun(upload)
        which, listed = f"uploadId={quote(upload, safe='')}", list[str]()
        while part:
            number = len(listed) + 1
            sending = asyncio.ensure_future(self._ask("PUT", record, f"?partNumber={number}&{which}", part))
            try:
                part = await anext(parts, b"")
                headers, _ = await sending
            finally:
                sending.cancel()
                await asyncio.gather(sending, return_exceptions=True)
            listed.append(
                f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(headers.get('ETag', ''))}</ETag></Part>"
            )
        whole = f"<CompleteMultipartUpload>{''.join(listed)}</CompleteMultipartUpload>"
        await self._ask("POST", record, f"?{which}", whole.encode(), ending=b"</CompleteMultipartUploadResult>")

    async def read(self, record: FileRecord, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        """A connection that breaks, as it may under a slow reader, is taken up where it broke."""
        failures = 0
        while start < stop:
            try:
                with await self._send("GET", record, "", b"", {"Range": f"bytes={start}-{stop - 1}"}) as response:
                    if response.status >= 300:
                        raise _refusal(response.status, await response.read(MAX_ANSWER))
                    if response.length != stop - start:
                        raise StoreUnavailable("the S3 store has another size for the file than was written")
                    async for chunk in source.chunks(response):
                        start, failures = start + len(chunk), 0
                        yield chunk
            except (*_TROUBLE, _Passing) as error:
                failures += 1
                await _before_retry(error, failures)

    async def look_for_nothing(self) -> str:
        """The store's error code for a file that cannot exist, which is `NoSuchKey` if all is well."""
        with await self._send("GET", FileRecord("no-such-file", "", "", "", ""), "", b"", {}) as response:
            return _code(response.status, await response.read(MAX_ANSWER))

    async def remove(self, record: FileRecord) -> None:
        if record.upload:
            await self._ask("DELETE", record, f"?uploadId={quote(record.upload, safe='')}")
        await self._ask("DELETE", record, "")

    async def _ask(
        self, method: str, record: FileRecord, query: str, body: bytes = b"", *, ending: bytes = b""
    ) -> tuple[Mapping[str, str], bytes]:
        """Joining parts may fail, or break off, after its 200 has been sent. Only its `ending` shows success."""
        failures = 0
        while True:
            try:
                with await self._send(method, record, query, body, {}) as response:
                    answer = b""
                    async for chunk in source.chunks(response):  # It is kept alive with spaces while parts are joined.
                        answer = (answer + chunk).lstrip()[:MAX_ANSWER]
                if method == "DELETE" and response.status == 404:
                    return response.headers, answer
                if response.status >= 300 or b"<Error>" in answer or ending not in answer:
                    raise _refusal(response.status, answer)
                return response.headers, answer
            except (*_TROUBLE, _Passing) as error:
                failures += 1
                await _before_retry(error, failures)

    async def _send(
        self, method: str, record: FileRecord, query: str, body: bytes, headers: dict[str, str]
    ) -> Response:
        request = AWSRequest(method, f"{self._base}/{record.id}{query}", headers, body)
        await asyncio.to_thread(self._signer.add_auth, request)  # It hashes the body.
        async with asyncio.timeout(STALL_TIMEOUT):
            url, signed = URL(request.url, encoded=True), dict(request.headers.items())
            return await self._client.request(method, url, self._route, signed, body, redirects=0)


async def _before_retry(error: Exception, failures: int) -> None:
    if failures >= ATTEMPTS:
        log.warning("the S3 store cannot be used: %s", str(error) or "it does not answer")
        raise StoreUnavailable("Sova's S3 store does not answer; try again later") from None
    await asyncio.sleep(PAUSE * failures)


def _element(name: str, document: bytes) -> str:
    match = re.search(f"<{name}>([^<]*)</{name}>", document.decode(errors="replace"))
    return unescape(match[1]) if match else ""


def _code(status: int, answer: bytes) -> str:
    return re.sub(r"\W", "", _element("Code", answer))[:60] or f"HTTP status {status}"


def _refusal(status: int, answer: bytes) -> Exception:
    code = _code(status, answer)
    if status == 507 or code in _FULL:
        return StorageFull("Sova's S3 store has no room for the file; its operator must free some")
    if status >= 500 or status in (200, 408, 429) or code == "RequestTimeout":  # S3 gives that one a 400.
        return _Passing(code)
    log.warning("the S3 store refuses a request with %s; check `files.s3`", code)
    return StoreUnavailable(f"Sova's S3 store refuses the request with {code}")
