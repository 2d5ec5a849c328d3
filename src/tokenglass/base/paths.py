"""Where tokenglass keeps things, and how it writes them without ever leaving half a file."""

import os
import secrets
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Compiled kernels, file hashes and hub listings: all safe to delete."""
    return Path(os.environ.get("TOKENGLASS_CACHE") or platformdirs.user_cache_dir("tokenglass")).expanduser()


def data_folder() -> Path:
    """The store: what cannot be made again."""
    given = os.environ.get("TOKENGLASS_HOME")
    return Path(given or platformdirs.user_data_dir("tokenglass", appauthor=False)).expanduser()


def write_whole(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Readers of `path` see its old content or all of `data`. If `durable`, that holds after a power cut too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # it named the draft, or nothing
    finally:
        draft.unlink(missing_ok=True)
