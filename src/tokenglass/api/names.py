"""What a model's name stands for. Nothing here loads weights or kernels."""

import os
from pathlib import Path

from tokenglass.checkpoints.finding import find_checkpoint
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.sources import local_path

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def model_name(given: str | os.PathLike[str] | None) -> str:
    return os.fspath(given) if given is not None else os.environ.get("TOKENGLASS_MODEL") or DEFAULT_MODEL


def table_path(name: str) -> Path | None:
    path = local_path(name)
    return path if path and path.suffix.lower() == ".json" and not path.is_dir() else None


def load_language(name: str | os.PathLike[str] | None = None, *, revision: str | None = None) -> Language:
    """A model's tokenizer and template, without its weights."""
    name = model_name(name)
    if (path := table_path(name)) and revision is None:
        from tokenglass.models.table import read_table, table_language  # it brings LLVM along

        return table_language(read_table(path))
    return find_checkpoint(name, revision).language
