"""From what the user typed to a checkpoint."""

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints import ollama
from tokenglass.checkpoints.folder import Checkpoint
from tokenglass.checkpoints.gguf.checkpoint import GgufCheckpoint, choose_file
from tokenglass.checkpoints.hub import HubSource
from tokenglass.checkpoints.sources import HUB_NAME, FolderSource, find_source, local_path

AnyCheckpoint = Checkpoint | GgufCheckpoint


def find_checkpoint(name: str, revision: str | None = None) -> AnyCheckpoint:
    """Find the checkpoint for a folder, a GGUF file, owner/model, owner/model:QUANT, or ollama:model:tag."""
    path, (repository, colon, tag) = local_path(name), name.partition(":")
    if path and path.is_file() and path.suffix.lower() not in (".json", ".safetensors") and not revision:
        return GgufCheckpoint(FolderSource(path.parent), path.name, str(path))
    if path or not colon or not HUB_NAME.fullmatch(repository) or tag.startswith(("\\", "/")):
        return Checkpoint(find_source(name, revision))
    if "/" in repository:
        source = HubSource(repository, revision)
        return GgufCheckpoint(source, choose_file(source.files, tag, repository), name)
    if revision:
        raise ModelError(f"{name} is in the Ollama store and has no revisions. Leave the revision out.")
    name, path = ollama.find_in_ollama(name)
    return GgufCheckpoint(FolderSource(path.parent), path.name, name)
