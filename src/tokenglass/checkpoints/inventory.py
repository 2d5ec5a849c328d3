"""The models that are on this machine: in the Hugging Face cache, and in Ollama's store."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.files import read_json
from tokenglass.checkpoints import ollama
from tokenglass.checkpoints.gguf.checkpoint import PART, choose_file, tags_of
from tokenglass.checkpoints.sources import plain_name

if TYPE_CHECKING:
    from huggingface_hub import CachedFileInfo, CachedRepoInfo, HFCacheInfo


@dataclass(frozen=True)
class Installed:
    name: str
    format: str  # safetensors or gguf
    family: str | None  # unknown for GGUF until its header is read
    bytes: int
    path: str


def _scan() -> "HFCacheInfo":
    from huggingface_hub import HFCacheInfo, errors, scan_cache_dir

    try:
        return scan_cache_dir()
    except errors.CacheNotFound:
        return HFCacheInfo(size_on_disk=0, repos=frozenset(), incomplete_files=frozenset(), warnings=[])


def _repositories(cache: "HFCacheInfo") -> dict[str, "CachedRepoInfo"]:
    return {repository.repo_id: repository for repository in cache.repos if repository.repo_type == "model"}


def _files(repository: "CachedRepoInfo") -> list[tuple[str, "CachedFileInfo"]]:
    """The cached files with their names in the repository, the newest revision's last."""
    revisions = sorted(repository.revisions, key=lambda revision: revision.last_modified)
    return [(f.file_path.relative_to(r.snapshot_path).as_posix(), f) for r in revisions for f in r.files]


def _same_model(one: str, other: str) -> bool:
    return PART.sub("", one) == PART.sub("", other)


def _in_repository(repository: "CachedRepoInfo") -> Iterator[Installed]:
    files, name = {name: file.file_path for name, file in _files(repository)}, repository.repo_id
    if "config.json" in files and (weights := [path for path in files.values() if path.suffix == ".safetensors"]):
        try:
            family = str(read_json(files["config.json"]).get("model_type"))
        except InputError:
            family = "unreadable"
        size = sum(path.stat().st_size for path in weights)
        yield Installed(name, "safetensors", family, size, str(files["config.json"].parent))
    for tag, first in tags_of(files).items():
        size = sum(path.stat().st_size for file, path in files.items() if _same_model(file, first))
        yield Installed(f"{name}:{tag}", "gguf", None, size, str(files[first]))


def installed() -> list[Installed]:
    found = [model for repository in _repositories(_scan()).values() for model in _in_repository(repository)]
    for name, path in ollama.ollama_models().items():
        if path.is_file():
            found.append(Installed(ollama.PREFIX + name, "gguf", None, path.stat().st_size, str(path)))
    return sorted(found, key=lambda model: model.name.lower())


def remove(name: str) -> int:
    """Delete a repository, or one quantisation of it, from the Hugging Face cache, and return the bytes freed.

    A file that another repository shares through the cache's blob store stays, and is not counted.
    """
    repository_name, _, tag = plain_name(name)[0].partition(":")
    if tag and "/" not in repository_name:
        raise ModelError(f"{name} belongs to Ollama. Remove it with `ollama rm`.")
    if (repository := _repositories(cache := _scan()).get(repository_name)) is None:
        raise ModelError(
            f"{name} is not in the Hugging Face cache. See `tokenglass models`; folders are never removed."
        )
    files = chosen = _files(repository)
    if tag:
        first = choose_file(dict(files), tag, repository_name)
        chosen = [(file, info) for file, info in files if _same_model(file, first)]
    plan = cache.delete_files(*(info for _, info in chosen))
    freed = plan.expected_freed_size
    if len(chosen) == len(files):  # the folder goes too, with any unfinished downloads
        plan = replace(plan, repos=frozenset([repository.repo_path]), blobs=frozenset())
        freed += sum(f.size_on_disk for f in cache.incomplete_files if repository.repo_path in f.file_path.parents)
    plan.execute()
    if left := [path for path in (*plan.repos, *plan.blobs) if path.exists()]:  # the library only logs a refusal
        raise ModelError(f"Cannot delete {left[0]}. Check its permissions.")
    return freed
