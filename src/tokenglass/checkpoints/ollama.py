"""The models in the user's Ollama store. It is read, never changed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.files import read_json
from tokenglass.checkpoints.sources import HUB_HOST

PREFIX = "ollama:"
WEIGHTS = "application/vnd.ollama.image.model"
DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
MANIFEST_LIMIT = 1 << 20


def _roots() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    return [Path(chosen)] if chosen else [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]


def _blob(root: Path, entry: dict[str, Any]) -> Path | None:
    digest = DIGEST.fullmatch(str(entry.get("digest")))
    return root / "blobs" / f"sha256-{digest[1]}" if digest else None


def _entries(manifest: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = manifest.get(key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _weights(root: Path, path: Path, *, nested: bool = False) -> Iterator[Path]:
    """Yield the weight files of a manifest, which lists layers, or other manifests that do."""
    try:
        manifest = read_json(path, MANIFEST_LIMIT)
    except InputError:
        return
    yield from filter(None, (_blob(root, e) for e in _entries(manifest, "layers") if e.get("mediaType") == WEIGHTS))
    for child in () if nested else _entries(manifest, "manifests"):
        if blob := _blob(root, child):
            yield from _weights(root, blob, nested=True)


def ollama_models() -> dict[str, Path]:
    """Map each name, like llama3.2:1b or someone/model:latest, to its GGUF file."""
    found: dict[str, Path] = {}
    for root in _roots():
        for path in sorted(root.glob("manifests*/*/*/*/*")) if os.access(root, os.R_OK | os.X_OK) else ():
            namespace, model, tag = path.parts[-3:]
            if weights := next(_weights(root, path), None):
                found.setdefault(f"{namespace}/{model}:{tag}".removeprefix("library/"), weights)
    return found


def find_in_ollama(name: str) -> tuple[str, Path]:
    """The model's full name, and its file."""
    wanted, models = HUB_HOST.sub("", name.removeprefix(PREFIX)).lower(), ollama_models()
    for known, path in models.items():
        if known.lower() in (wanted, f"{wanted}:latest"):
            return PREFIX + known, path
    remedy = f"It has: {', '.join(models)}." if models else "Pull it with Ollama, or set OLLAMA_MODELS."
    raise ModelError(f"The Ollama store has no model {wanted}. {remedy}")
