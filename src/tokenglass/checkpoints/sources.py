"""Where a model's files come from: a folder, or a repository on the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.hub import HubSource

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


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


def find_source(name: str, revision: str | None = None) -> Source:
    if path := local_path(name):
        if revision:
            raise ModelError(f"{name} is on this machine and has no revisions. Leave the revision out.")
        if not path.is_dir():
            raise ModelError(f"{name} is not a model by itself. Give the folder that holds it and config.json.")
        return FolderSource(path)
    if not HUB_NAME.fullmatch(name) or name.lower().endswith((".json", ".safetensors", ".gguf")):
        raise ModelError(f"There is no file or folder {name!r}. Give a model's path, or a hub name like owner/model.")
    return HubSource(name, revision)
