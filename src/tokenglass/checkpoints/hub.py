"""A repository on the Hugging Face hub, pinned to one commit and fetched file by file.

The commit is in the cache's `refs`, as huggingface_hub keeps it. Its list of files is kept too, so that once the files
are cached no load needs the network.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokenglass.base.errors import ModelError
from tokenglass.base.files import write_whole
from tokenglass.base.notices import announce
from tokenglass.base.paths import cache_folder
from tokenglass.checkpoints.hashes import hash_of

SECONDS_TO_ANSWER = 20


class HubError(ModelError):
    """The hub did not give what was asked of it."""


class HubUnreachableError(HubError):
    pass


@contextmanager
def _as_model_errors(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise HubError(f"{name} is gated. Accept its terms on huggingface.co and set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise HubError(f"The hub has no such revision of {name}. Check the revision.") from None
    except Exception as error:  # the HTTP library's errors come through too, and it differs between versions
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise HubError(
                f"{name} is neither a folder here nor a model that the hub offers. "
                "Check the name, or set HF_TOKEN if it is private."
            ) from None
        if isinstance(error, OSError) and error.filename is None and error.errno == 28:
            raise ModelError(f"The disk filled while downloading {name}. Free some space or set HF_HOME.") from None
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise HubUnreachableError(
            f"Cannot download {name} ({cause}). Check the connection, or give a folder."
        ) from None


class HubSource:
    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self._asked = name, revision or "main"
        self._seen = self._cached_commit()
        self.revision, self.files = self._saved_listing() or self._fetch_listing()

    def has(self, file: str) -> bool:
        return file in self.files

    def is_cached(self, file: str) -> bool:
        return (self._snapshot(self.revision) / file).is_file()

    @contextmanager
    def streaming(self, file: str, start: int = 0) -> Iterator[tuple[Callable[[int], bytes], int]]:
        """Read a file from `start` on, and fetch no more than is read. Gives a function that reads, and its size."""
        from huggingface_hub import get_session, hf_hub_url, hf_raise_for_status
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url, held = hf_hub_url(self.name, file, revision=self.revision), bytearray()
        headers = build_hf_headers() | {"range": f"bytes={start}-", "accept-encoding": "identity"}
        with ExitStack() as stack:
            with _as_model_errors(self.name):
                asking = get_session().stream("GET", url, headers=headers, timeout=SECONDS_TO_ANSWER)
                hf_raise_for_status(response := stack.enter_context(asking))
                skipped, pieces = start if response.status_code == 206 else 0, response.iter_bytes(1 << 16)
                size = skipped + int(response.headers["content-length"])

            def read(count: int) -> bytes:
                if len(held) < count:
                    with _as_model_errors(self.name):
                        while len(held) < count:
                            held.extend(next(pieces))
                data = bytes(held[:count])
                del held[:count]
                return data

            for at in range(skipped, start, 1 << 20):  # a mirror may not take ranges
                read(min(1 << 20, start - at))
            yield read, size

    def fetch(self, file: str) -> Path:
        if not (path := self._snapshot(self.revision) / file).is_file():
            from huggingface_hub import hf_hub_download

            announce(f"Downloading {file} of {self.name}")
            with _as_model_errors(self.name):
                path = Path(hf_hub_download(self.name, file, revision=self.revision))
        # Not before a file is there: to huggingface_hub, a reference to a missing snapshot is a damaged repository.
        if self.revision != self._seen == self._cached_commit():
            with suppress(OSError):  # a cache may be read-only
                write_whole(self._folder / "refs" / self._asked, self.revision.encode())
        return path

    @property
    def _folder(self) -> Path:
        """The repository's folder, by the cache's documented layout. Asking the library costs 0.2 s in imports."""
        from huggingface_hub.constants import HF_HUB_CACHE

        return Path(HF_HUB_CACHE) / f"models--{self.name.replace('/', '--')}"

    def _snapshot(self, commit: str) -> Path:
        return self._folder / "snapshots" / commit

    def _listing_path(self, revision: str) -> Path:
        return cache_folder() / "hub" / f"{hash_of([str(self._folder), revision])}.json"

    def _cached_commit(self) -> str:
        """The commit that the cache's reference names, or else the revision as it was asked for."""
        with suppress(OSError, ValueError):
            return (self._folder / "refs" / self._asked).read_text().strip()
        return self._asked

    def _saved_listing(self) -> tuple[str, list[str]] | None:
        """The saved commit and file list, if its snapshot is still cached and no other tool has updated the model."""
        with suppress(OSError, ValueError, TypeError):
            commit, files, reference = json.loads(self._listing_path(self._asked).read_bytes())
            if self._snapshot(commit).is_dir() and self._seen in (commit, reference or "main"):
                return commit, files
        return None

    def _fetch_listing(self) -> tuple[str, list[str]]:
        """Ask for the files of the cached commit if there is one, so that a model never moves unasked."""
        from huggingface_hub import model_info

        snapshots = [path for path in (self._folder / "snapshots").glob("*") if self._seen in ("main", path.name)]
        wanted = self._seen if snapshots else self._asked
        try:
            with _as_model_errors(self.name):
                info = model_info(self.name, revision=None if wanted == "main" else wanted, timeout=SECONDS_TO_ANSWER)
        except HubError as error:
            if len(snapshots) != 1:
                raise
            cause = "is out of reach" if isinstance(error, HubUnreachableError) else "no longer offers this version"
            announce(f"The hub {cause}; using the files of {self.name} that are already cached.")
            self._seen = (commit := snapshots[0].name)  # the hub has not vouched for it, so no reference is written
            return commit, [path.relative_to(snapshots[0]).as_posix() for path in snapshots[0].rglob("*")]
        commit, files = str(info.sha), [sibling.rfilename for sibling in info.siblings or []]
        with suppress(OSError):  # the next load asks again, and no more is lost
            write_whole(self._listing_path(self._asked), json.dumps([commit, files, self._seen]).encode())
            write_whole(self._listing_path(commit), json.dumps([commit, files, commit]).encode())
        return commit, files
