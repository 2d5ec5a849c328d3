"""What a saved conversation says about its model and documents, and getting them back."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenglass.api.loading import load
from tokenglass.api.model import Model
from tokenglass.api.protocol import LanguageModel
from tokenglass.api.recorded_model import quantized_at_load, rounded_activations
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.chat.saved import SavedConversation
from tokenglass.prompt.retrieval.documents import read_documents
from tokenglass.runs.record import Document

Source = Document | str | os.PathLike[str]


def loading_of(model: LanguageModel[Any]) -> dict[str, str]:
    """The arguments of `load` that give the same bits again."""
    if not isinstance(model, Model):
        return {}
    numerics = model.numerics
    given = {
        "revision": model.identity.revision,
        "quantize": quantized_at_load(numerics),
        "cache_type": numerics.cache if numerics.quantization or numerics.cache != "float32" else None,
        "rotary": numerics.rotary,
        "activations": rounded_activations(numerics),
        "adapter": model.identity.adapter_name,
        "template": model.language.template_file,
    }
    return {name: value for name, value in given.items() if value}


def model_of(saved: SavedConversation, **changes: Any) -> Model:
    """Load a conversation's model. `changes` are arguments of `load`; None keeps what was saved."""
    if saved.endpoint is not None:  # a file could name any endpoint, and any documents to send there
        raise InputError(
            f"{saved.name} was held at an endpoint. Add --endpoint {saved.endpoint} (in Python, give the model)."
        )
    known = ("revision", "quantize", "cache_type", "rotary", "activations", "adapter", "template")
    options: dict[str, Any] = {name: value for name, value in saved.loading.items() if name in known}
    options |= {"context": saved.context} | {name: value for name, value in changes.items() if value is not None}
    return load(saved.model, **options)


def sources_of(saved: SavedConversation) -> list[Source]:
    gone = [path for path in saved.documents if not Path(path).exists()]
    for path in gone:
        announce(f"The document {path} is gone, so the conversation goes on without it.")
    return [*(path for path in saved.documents if path not in gone), *saved.attached]


def open_sources(sources: Sequence[Source]) -> tuple[tuple[str, ...], tuple[Document, ...], list[Document]]:
    """The paths to read again another day, the documents that have no such path, and all the documents."""
    if not isinstance(sources, list | tuple):
        raise InputError("documents must be a list of files, folders and tokenglass.Document(name, text).")
    paths = [source for source in sources if not isinstance(source, Document)]
    read = read_documents(paths)
    given = [source for source in sources if isinstance(source, Document)]
    lasting = tuple(str(Path(path).absolute()) for path in paths if Path(path).is_file() or Path(path).is_dir())
    return lasting, (*(document for document in read if document.origin is None), *given), [*read, *given]
