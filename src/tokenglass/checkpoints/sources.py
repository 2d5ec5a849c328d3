"""Where a model's files come from: a folder, or a repository on the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.hub import HubSource

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
HUB_HOST = re.compile(r"\A(https?://)?(www\.)?(hf|huggingface)\.co/", re.IGNORECASE)
_PAGE = re.compile(r"(?P<name>[^/]+/[^/]+)/(tree|blob|resolve)/(?P<revision>[^/]+)(/(.*/)?(?P<file>[^/]+)\.gguf)?")


@dataclass(frozen=True)
class FolderSource:
    folder: Path
    revision: None = None

    @property
    def name(self) -> str:
        return str(self.folder)

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def fetch(self, file: str) -> Path:
        return self.folder / file


Source = FolderSource | HubSource  # `fetch` returns a file's local path, and downloads it if need be


def local_path(name: str) -> Path | None:
    """What `name` is on this machine, if anything. A path wins over a hub name."""
    try:
        path = Path(name).expanduser()
        return path.absolute() if name and path.exists() else None
    except (OSError, RuntimeError, ValueError):
        return None


def plain_name(name: str, revision: str | None = None) -> tuple[str, str | None]:
    """Turn hf.co/owner/model, or the URL of a model, its revision or its GGUF file, into a name and a revision."""
    if not HUB_HOST.match(name) or local_path(name):
        return name, revision
    rest = re.split("[?#]", HUB_HOST.sub("", name))[0].rstrip("/").removesuffix(":latest")
    if page := _PAGE.fullmatch(rest):
        rest, named = page["name"] + (f":{unquote(page['file'])}" if page["file"] else ""), unquote(page["revision"])
        if revision and named not in ("main", revision):
            raise ModelError(f"The URL names the revision {named}, and {revision} was given too. Leave one out.")
        revision = revision or named
    if not HUB_NAME.fullmatch(rest.partition(":")[0]):
        raise ModelError(f"{name} is not the address of a model or a GGUF file. Give hf.co/owner/model.")
    if local_path(rest):
        raise ModelError(f"{rest} is a path here too, and a path wins over a hub name. Give it, or work elsewhere.")
    return rest, revision


def find_source(name: str, revision: str | None = None) -> Source:
    name, revision = plain_name(name, revision)
    if path := local_path(name):
        if revision:
            raise ModelError(f"{name} is on this machine and has no revisions. Leave the revision out.")
        if not path.is_dir():
            raise ModelError(f"{name} is not a model by itself. Give the folder that holds it and config.json.")
        return FolderSource(path)
    if not HUB_NAME.fullmatch(name) or name.lower().endswith((".json", ".safetensors", ".gguf")):
        raise ModelError(f"There is no file or folder {name!r}. Give a model's path, or a hub name like owner/model.")
    return HubSource(name, revision)
