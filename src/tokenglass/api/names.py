"""What a model's name stands for. Nothing here loads weights or kernels."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tokenglass.base.errors import InputError
from tokenglass.checkpoints.finding import find_checkpoint
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.sources import local_path

if TYPE_CHECKING:
    from tokenglass.api.model import Model

ModelLike: TypeAlias = "Model | str | os.PathLike[str] | None"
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


def language_of(model: Any, revision: str | None) -> tuple[str, Language]:
    """Return the name, tokenizer and template of a loaded model, or of one that is named."""
    if isinstance(model, str | os.PathLike | None):
        return model_name(model), load_language(model, revision=revision)

    if not isinstance(getattr(model, "language", None), Language) or revision is not None:
        raise InputError(
            f"model cannot be {model!r:.80} here. Give a name or a path, or a loaded model and no revision."
        )
    return model.identity.name, model.language
