"""A checkpoint in one GGUF file, or in the numbered parts of one."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.folder import Language
from tokenglass.checkpoints.gguf.header import GgufFile, HubTensor, read_gguf, read_on_the_hub
from tokenglass.checkpoints.gguf.tokenizer import end_ids_of, language_of, read_vocabulary
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.checkpoints.hub import HubSource
from tokenglass.checkpoints.sources import Source
from tokenglass.checkpoints.tensors import Tensor

PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
QUANTISATION = re.compile(r"(?<![a-z0-9])(I?Q\d(_[a-z0-9]+)*|B?FP?16|FP?32)$", re.IGNORECASE)
SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
SAMPLING["penalty_repeat"] = "repetition_penalty"


def _by_stem(files: Iterable[str]) -> dict[str, str]:
    """Each model's file, or its first part, by its name without folder, part number and suffix."""
    whole = {PART.sub("", file): file for file in sorted(files, reverse=True) if file.lower().endswith(".gguf")}
    return {PurePosixPath(key).stem: file for key, file in whole.items() if "mmproj" not in key.lower()}


def _ending_in(stems: Mapping[str, str], tag: str) -> str | None:
    for separator in ("^|[-.]", "_"):  # an underscore comes last, since it also occurs inside Q4_K_M
        ending = re.compile(f"({separator}){re.escape(tag)}$", re.IGNORECASE)
        if matches := [stem for stem in stems if ending.search(stem)]:
            return stems[min(matches, key=len)]
    return None


def tags_of(files: Iterable[str]) -> dict[str, str]:
    """Map a tag that picks each GGUF model to its file. It is the quantisation if that is enough, or else the name."""
    stems, tags = _by_stem(files), {}
    for stem, file in stems.items():
        short = found[0].upper() if (found := QUANTISATION.search(stem)) else re.split("[-.]", stem)[-1]
        tags[short if _ending_in(stems, short) == file else stem] = file
    return dict(sorted(tags.items()))


def choose_file(files: Collection[str], quantisation: str, name: str) -> str:
    """The file whose name ends in the quantisation, in either case: model-Q4_K_M.gguf, or model_q4_k_m.gguf."""
    if file := _ending_in(_by_stem(files), PART.sub("", quantisation.lower().removesuffix(".gguf") + ".gguf")[:-5]):
        return file
    offered = ", ".join(sorted(tags_of(files), key=lambda tag: (not QUANTISATION.fullmatch(tag), tag)))
    remedy = f"Choose one of: {offered}." if offered else "Name a repository that has GGUF files."
    raise ModelError(f"{name} has no GGUF file for {quantisation}. {remedy}")


class GgufCheckpoint:
    def __init__(self, source: Source, file: str, name: str) -> None:
        self.source, self.name = source, name
        count = int(part[2]) if (part := PART.search(file)) else 0
        self._files = [PART.sub(f"-{n:05}-of-{count:05}", file) for n in range(1, count + 1)] or [file]

    @cached_property
    def _parts(self) -> list[GgufFile]:
        """The headers. Of a file that is still on the hub, no more is fetched."""
        for file in self._files:
            if not self.source.has(file):
                raise ModelError(f"{self.name} lacks its file {file}. Download it again.")
        if isinstance(self.source, HubSource) and not all(map(self.source.is_cached, self._files)):
            return [read_on_the_hub(self.source, file) for file in self._files]
        return [read_gguf(self.source.fetch(file)) for file in self._files]

    @property
    def listed_tensors(self) -> dict[str, Tensor]:
        """The tensors as the headers describe them, which takes no download."""
        return {name: tensor for part in self._parts for name, tensor in part.tensors.items()}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        if not any(isinstance(tensor, HubTensor) for tensor in self.listed_tensors.values()):
            return self.listed_tensors
        return {name: t for file in self._files for name, t in read_gguf(self.source.fetch(file)).tensors.items()}

    @cached_property
    def config(self) -> dict[str, Any]:
        """The architecture as `model_type`, and its own keys without their prefix. Its family knows what they mean."""
        metadata = self._parts[0].metadata
        kind = metadata.get("general.architecture")
        own = {key.removeprefix(f"{kind}."): value for key, value in metadata.items() if key.startswith(f"{kind}.")}
        return own | {"model_type": kind}

    @property
    def config_hash(self) -> str:
        """Hash the file's own keys, and the rotary factors that it keeps as tensors."""
        own = {k: v for k, v in self._parts[0].metadata.items() if k.startswith(f"{self.config['model_type']}.")}
        return hash_of(
            [own, [t.floats().tolist() for name, t in sorted(self.tensors.items()) if name.startswith("rope_")]]
        )

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        """The file's sampling settings, rounded to seven digits so that a float32 0.6 is 0.6 again."""
        stated = {ours: self._parts[0].metadata.get(f"general.sampling.{theirs}") for theirs, ours in SAMPLING.items()}
        return {name: float(f"{v:.7g}") if isinstance(v, float) else v for name, v in stated.items() if v is not None}

    @cached_property
    def _from_vocabulary(self) -> tuple[Language, frozenset[int]]:
        """Build all that needs the lists of tokens and merges, and let those go: Gemma's take 90 MB."""
        metadata = self._parts[0].metadata
        vocabulary = read_vocabulary(metadata)
        found = language_of(vocabulary, metadata), end_ids_of(vocabulary)
        for key in [key for key in metadata if key.startswith("tokenizer.ggml.")]:
            del metadata[key]
        return found

    @property
    def language(self) -> Language:
        return self._from_vocabulary[0]

    @property
    def end_ids(self) -> frozenset[int]:
        return self._from_vocabulary[1]
