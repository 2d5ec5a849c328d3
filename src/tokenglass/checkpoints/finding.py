"""From what the user typed to a checkpoint."""

from tokenglass.base.errors import ModelError
from tokenglass.base.notices import announce
from tokenglass.checkpoints import ollama
from tokenglass.checkpoints.folder import Checkpoint
from tokenglass.checkpoints.gguf.checkpoint import GgufCheckpoint, choose_file, tags_of
from tokenglass.checkpoints.hub import HubSource
from tokenglass.checkpoints.sources import HUB_NAME, FolderSource, find_source, local_path, plain_name

AnyCheckpoint = Checkpoint | GgufCheckpoint
USUAL_TAG = "Q4_K_M"  # as in Ollama and llama.cpp


def find_checkpoint(name: str, revision: str | None = None) -> AnyCheckpoint:
    """Find the checkpoint for a folder, a GGUF file, owner/model, owner/model:QUANT, a hub URL or ollama:model:tag."""
    name, revision = plain_name(name, revision)
    path, (repository, colon, tag) = local_path(name), name.partition(":")
    if path and path.is_file() and path.suffix.lower() not in (".json", ".safetensors") and not revision:
        return GgufCheckpoint(FolderSource(path.parent), path.name, str(path))
    if path or not colon or not HUB_NAME.fullmatch(repository) or tag.startswith(("\\", "/")):
        source = find_source(name, revision)
        return _usual_gguf(source) if isinstance(source, HubSource) and _is_gguf_only(source) else Checkpoint(source)
    if "/" in repository:
        source = HubSource(repository, revision)
        return GgufCheckpoint(source, choose_file(source.files, tag, repository), name)
    if revision:
        raise ModelError(f"{name} is in the Ollama store and has no revisions. Leave the revision out.")
    name, path = ollama.find_in_ollama(name)
    return GgufCheckpoint(FolderSource(path.parent), path.name, name)


def _is_gguf_only(source: HubSource) -> bool:
    others = (file for file in source.files if file.endswith(".safetensors") or file == "tokenizer.json")
    return bool(tags_of(source.files)) and not any(others)


def _usual_gguf(source: HubSource) -> GgufCheckpoint:
    tags = tags_of(source.files)
    tag = next(iter(tags)) if len(tags) == 1 else USUAL_TAG
    if tag not in tags:
        raise ModelError(f"{source.name} holds several GGUF files. Add one of: {', '.join(f':{t}' for t in tags)}.")
    announce(f"{source.name} holds GGUF files and none was named, so {source.name}:{tag} is used.")
    return GgufCheckpoint(source, tags[tag], f"{source.name}:{tag}")
