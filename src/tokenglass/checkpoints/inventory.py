"""The models that are on this machine: in the Hugging Face cache, and in Ollama's store."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.files import read_json
from tokenglass.checkpoints import ollama
from tokenglass.checkpoints.gguf.checkpoint import PART, choose_file

if TYPE_CHECKING:
    from huggingface_hub import CachedRepoInfo


@dataclass(frozen=True)
class Installed:
    name: str
    format: str  # safetensors or gguf
    family: str | None  # unknown for GGUF until its header is read
    bytes: int
    path: str


def _repositories() -> list["CachedRepoInfo"]:
    from huggingface_hub import errors, scan_cache_dir

    try:
        return [repository for repository in scan_cache_dir().repos if repository.repo_type == "model"]
    except errors.CacheNotFound:
        return []


def _files(repository: "CachedRepoInfo") -> dict[str, Path]:
    """The cached files by their names in the repository. The newest revision's win."""
    revisions = sorted(repository.revisions, key=lambda revision: revision.last_modified)
    return {f.file_path.relative_to(r.snapshot_path).as_posix(): f.file_path for r in revisions for f in r.files}


def _parts(files: dict[str, Path], file: str) -> list[Path]:
    return [path for name, path in files.items() if PART.sub("", name) == PART.sub("", file)]


def _in_repository(repository: "CachedRepoInfo") -> Iterator[Installed]:
    files, name = _files(repository), repository.repo_id
    if "config.json" in files and (weights := [path for path in files.values() if path.suffix == ".safetensors"]):
        try:
            family = str(read_json(files["config.json"]).get("model_type"))
        except InputError:
            family = "unreadable"
        size = sum(path.stat().st_size for path in weights)
        yield Installed(name, "safetensors", family, size, str(files["config.json"].parent))
    for file in sorted({PART.sub("", file) for file in files if file.lower().endswith(".gguf")}):
        if "mmproj" not in file.lower():
            stem, parts = Path(file).stem, sorted(_parts(files, file))
            short = re.split("[-.]", stem)[-1]
            tag = short if PART.sub("", choose_file(list(files), short, name)) == file else stem
            yield Installed(f"{name}:{tag}", "gguf", None, sum(path.stat().st_size for path in parts), str(parts[0]))


def installed() -> list[Installed]:
    found = [model for repository in _repositories() for model in _in_repository(repository)]
    for name, path in ollama.ollama_models().items():
        if path.is_file():
            found.append(Installed(ollama.PREFIX + name, "gguf", None, path.stat().st_size, str(path)))
    return sorted(found, key=lambda model: model.name.lower())


def remove(name: str) -> int:
    """Delete a repository, or one quantisation of it, from the Hugging Face cache. Returns the bytes freed."""
    repository_name, _, tag = name.partition(":")
    if tag and "/" not in repository_name:
        raise ModelError(f"{name} belongs to Ollama. Remove it with `ollama rm`.")
    repository = next((r for r in _repositories() if r.repo_id == repository_name), None)
    if repository is None:
        raise ModelError(
            f"{name} is not in the Hugging Face cache. See `tokenglass models`; folders are never removed."
        )
    if not tag:
        from huggingface_hub import DeleteCacheStrategy

        none: frozenset[Path] = frozenset()
        whole = frozenset([repository.repo_path])  # by path: another repository may hold the same commit
        DeleteCacheStrategy(repository.size_on_disk, blobs=none, refs=none, repos=whole, snapshots=none).execute()
        return repository.size_on_disk
    files = _files(repository)
    blobs = {path.resolve() for path in _parts(files, choose_file(list(files), tag, repository_name))}
    freed = sum(blob.stat().st_size for blob in blobs)
    links = [f.file_path for r in repository.revisions for f in r.files if f.file_path.resolve() in blobs]
    for path in (*links, *blobs):
        path.unlink(missing_ok=True)
    return freed
