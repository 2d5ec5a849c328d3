"""What a model's name stands for. Nothing here loads weights or kernels."""

import os

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def model_name(given: str | os.PathLike[str] | None) -> str:
    return os.fspath(given) if given is not None else os.environ.get("TOKENGLASS_MODEL") or DEFAULT_MODEL
