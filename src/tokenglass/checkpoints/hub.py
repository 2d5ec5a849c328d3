"""A repository on the Hugging Face hub, pinned to one commit and fetched file by file.

The commit's list of files is kept, so that once the files are cached no load needs the network.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenglass.base.errors import ModelError
from tokenglass.base.files import write_whole
from tokenglass.base.notices import announce
from tokenglass.base.paths import cache_folder
from tokenglass.checkpoints.hashes import hash_of

SECONDS_TO_ANSWER = 20


class HubUnreachableError(ModelError):
    pass


@contextmanager
def _as_model_errors(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise ModelError(f"{name} is gated. Accept its terms on huggingface.co and set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise ModelError(f"The hub has no such revision of {name}. Check the revision.") from None
    except Exception as error:  # the HTTP library's errors come through too, and it differs between versions
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise ModelError(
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
        self.name = name
        self.revision, self.files = self._saved_listing(revision) or self._fetch_listing(revision)

    def has(self, file: str) -> bool:
        return file in self.files

    def fetch(self, file: str) -> Path:
        if (path := self._folder / "snapshots" / self.revision / file).is_file():
            return path
        from huggingface_hub import hf_hub_download

        announce(f"Downloading {file} of {self.name}")
        with _as_model_errors(self.name):
            return Path(hf_hub_download(self.name, file, revision=self.revision))

    @property
    def _folder(self) -> Path:
        """The repository's folder, by the cache's documented layout. Asking the library costs 0.2 s in imports."""
        from huggingface_hub.constants import HF_HUB_CACHE

        return Path(HF_HUB_CACHE) / f"models--{self.name.replace('/', '--')}"

    def _listing_path(self, revision: str | None) -> Path:
        return cache_folder() / "hub" / f"{hash_of([str(self._folder), revision or 'main'])}.json"

    def _cached_commit(self, revision: str | None) -> str | None:
        with suppress(OSError, ValueError):
            return (self._folder / "refs" / (revision or "main")).read_text().strip()
        return revision

    def _saved_listing(self, revision: str | None) -> tuple[str, list[str]] | None:
        """The saved commit and file list, if its snapshot is still cached and no other tool has updated the model."""
        with suppress(OSError, ValueError, TypeError):
            commit, files, reference = json.loads(self._listing_path(revision).read_bytes())
            if (self._folder / "snapshots" / commit).is_dir() and self._cached_commit(revision) in (commit, reference):
                return commit, files
        return None

    def _fetch_listing(self, revision: str | None) -> tuple[str, list[str]]:
        from huggingface_hub import model_info

        cached = self._cached_commit(revision)
        try:
            with _as_model_errors(self.name):
                info = model_info(self.name, revision=revision, timeout=SECONDS_TO_ANSWER)
        except HubUnreachableError:
            snapshots = [path for path in (self._folder / "snapshots").glob("*") if cached in (None, path.name)]
            if len(snapshots) != 1:
                raise
            announce(f"The hub is out of reach; using the files of {self.name} that are already cached.")
            return snapshots[0].name, [path.relative_to(snapshots[0]).as_posix() for path in snapshots[0].rglob("*")]
        commit, files = str(info.sha), [sibling.rfilename for sibling in info.siblings or []]
        with suppress(OSError):  # the next load asks again, and no more is lost
            write_whole(self._listing_path(revision), json.dumps([commit, files, cached]).encode())
            write_whole(self._listing_path(commit), json.dumps([commit, files, commit]).encode())
        return commit, files
