"""Where a model's files are: in a folder, or in the hub's cache."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from pathlib import Path

from sova.model.errors import ConfigError

log = logging.getLogger(__name__)

FILES = ("onnx/model_quantized.onnx", "tokenizer.json")


def locate(source: str | Path) -> list[Path]:
    """Fetches them by name unless they are cached. Raises ConfigError."""
    try:
        return [_locate(source, file) for file in FILES]
    except Exception as error:  # The hub's errors share no narrower base.
        raise unloadable(source, error) from error


async def fetch(source: str | Path) -> None:
    """As `locate`, on a thread that the process does not wait for: a hub may take minutes to answer or to fail."""
    done: Future[object] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result(locate(source))
        except ConfigError as error:
            done.set_exception(error)

    threading.Thread(target=work, name="sova-download", daemon=True).start()
    await asyncio.wrap_future(done)


def unloadable(source: str | Path, error: Exception) -> ConfigError:
    return ConfigError(f"cannot load the search model {str(source)!r}: {error}")


def _locate(source: str | Path, file: str) -> Path:
    if isinstance(source, Path) or Path(source).is_dir():
        for path in (Path(source, file), Path(source, Path(file).name)):
            if path.is_file():
                return path
        raise FileNotFoundError(f"the folder has no {file}")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(source, file), str):
        return Path(cached)
    log.info("fetching %s of the search model %s, once", file, source)
    logging.getLogger("huggingface_hub").handlers.clear()  # It would write each line a second time, as plain text.
    return Path(hf_hub_download(source, file))
