"""What Sova needs of this machine: its folder, ports, descriptors and files."""

import os
import resource
import shutil
import socket
import stat
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from cryptography import x509

from sova.config import Config
from sova.directory.search.files import FILES, locate
from sova.doctor import certificates
from sova.doctor.findings import Finding, failure, note, ok, problem, warning
from sova.doctor.tree import Leaf
from sova.home import Home
from sova.model.errors import ConfigError
from sova.net.address import Address
from sova.net.server import bind
from sova.net.tls import PemFile
from sova.security.vault import kept_secret

ENOUGH_FILES = 8192
"""One agent's default 1,024 seats take 2,048, and a store, probes and idle callers need theirs."""
LAST_ROOM = 64 * 2**20
"""Bytes: the largest task."""


def is_shared(path: Path) -> bool:
    """With all users. A group is a common way to hand a service its secrets."""
    return bool(path.stat().st_mode & stat.S_IROTH)


def data_folder(home: Home, config: Config) -> Iterator[Finding]:
    path = home.path
    nearest = next(it for it in (path, *path.parents) if os.path.exists(it))  # noqa: PTH110 - Path's may raise
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        remedy = "run this as the user that Sova runs as, or choose another with --data"
        yield problem(f"{nearest} is not a folder that this user may write in", remedy)
        return
    free = shutil.disk_usage(nearest).free
    yield ok(f"{path}{'' if nearest == path else ', which the first start makes,'} has {free / 2**30:.1f} GiB free")
    if free < LAST_ROOM:
        yield problem("the disk is full, so new work is refused", "free some room, or shorten `retention`")
    elif free < config.files.keep_free and not config.files.s3:
        yield warning("less is free than `files.keep_free`, so files are refused", "free some room, or lower that")
    for file in (it for it in (home.admin_key, home.secret, home.store) if it.exists()):
        if not os.access(file, os.R_OK | (os.W_OK if file == home.store else 0)):
            yield problem(f"this user may not use {file}", "give the folder to the user that Sova runs as")
        elif is_shared(file) and path.stat().st_mode & stat.S_IXOTH:
            yield warning(f"every user of this machine can read {file}", "`chmod 600` it")
    if home.admin_key.exists() and os.access(home.admin_key, os.R_OK):
        kept_secret(home.admin_key)


def ports(config: Config) -> Iterator[Finding]:
    """Only while no node runs: it takes each for a moment."""
    streams = {"listen": config.listen, "grpc": config.grpc_address, "slim.listen": config.slim and config.slim.listen}
    taken: dict[str, str] = {}
    for key, address in streams.items():
        if address and address.port and (first := taken.setdefault(str(address), key)) != key:
            yield problem(f"`{first}` has {address} too", "give each a port of its own", subject=key)
        elif address:
            yield _port(key, address, socket.SOCK_STREAM)
    if config.coap:
        yield _port("coap.listen", config.coap.listen, socket.SOCK_DGRAM)


def _port(key: str, address: Address, kind: socket.SocketKind) -> Finding:
    remedy = f"stop what has it, or choose another with `{key}`"
    try:
        if kind is socket.SOCK_STREAM:
            bind(address).close()
        else:
            with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET, kind) as it:
                it.bind((address.host, address.port))
    except ConfigError as error:
        return problem(str(error).partition("; ")[0], remedy, subject=key)
    except OSError as error:
        return problem(f"cannot listen on {address}: {error.strerror}", remedy, subject=key)
    return ok(f"{address} is free", subject=key)


def file_limit() -> Iterator[Finding]:
    """Sova raises its soft limit by itself."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard == resource.RLIM_INFINITY or hard >= ENOUGH_FILES:
        yield ok("there is no limit" if hard == resource.RLIM_INFINITY else f"Sova may have {hard:,}")
    else:
        remedy = "raise the hard limit: `LimitNOFILE=` under systemd, or `--ulimit nofile=` under Docker"
        yield warning(f"Sova may have only {hard:,}, and each call in progress takes two", remedy)


def pem_files(leaves: Sequence[Leaf], *, now: datetime) -> Iterator[Finding]:
    for leaf in (it for it in leaves if isinstance(it.value, PemFile)):
        if b"PRIVATE KEY-----" in leaf.value.content and is_shared(Path(leaf.value)):
            text = f"every user of this machine can read {leaf.value}"
            yield warning(text, "`chmod 600` it", subject=leaf.key)
        if b"CERTIFICATE-----" in leaf.value.content and leaf.path[-1] != "key":
            try:
                chain = x509.load_pem_x509_certificates(leaf.value.content)
            except ValueError:
                yield warning("its dates cannot be read", "check it with `openssl x509`", subject=leaf.key)
                continue
            found = certificates.judge(chain, now=now, any_will_do=leaf.path[-1] != "cert")
            yield Finding(found.level, found.text, found.remedy, leaf.key)


def search_model(source: str) -> Iterator[Finding]:
    if not source:
        return
    if Path(source).is_dir():
        try:
            locate(source)
        except ConfigError as error:
            yield failure(error, "name a folder that has the model, or write `none`")
            return
    else:
        from huggingface_hub import try_to_load_from_cache

        if not all(isinstance(try_to_load_from_cache(source, it), str) for it in FILES):
            remedy = "with no way to the model hub, name a folder that has it, or write `none`"
            yield note(f"{source} is not here yet; search is by keyword until Sova has fetched it", remedy)
            return
    yield ok(f"{source} is on this machine")
