"""A checkpoint in the Hugging Face layout. Each file is fetched when something asks for it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.base.files import JSON_LIMIT, read_json, read_text
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.checkpoints.safetensors import read_tensors
from tokenglass.checkpoints.sources import FolderSource, Source
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.text.tokenizer import Tokenizer

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


@dataclass(frozen=True)
class Language:
    """All that a model brings to turn requests into ids and ids into text."""

    tokenizer: Tokenizer
    template: str | None
    special_tokens: dict[str, str] = field(default_factory=dict)  # the template's variables


class Checkpoint:
    def __init__(self, source: Source) -> None:
        self.source, self.name = source, source.name

    def _json(self, file: str) -> dict[str, Any]:
        return read_json(self.source.fetch(file)) if self.source.has(file) else {}

    def _require(self, file: str, remedy: str) -> None:
        if not self.source.has(file):
            raise ModelError(f"{self.name} has no {file}. {remedy}")

    @cached_property
    def config(self) -> dict[str, Any]:
        remedy = (
            "Give a model that was saved by transformers, a GGUF file, or owner/repository:Q4_K_M for one on the hub."
        )
        if isinstance(self.source, FolderSource) and (file := next(self.source.folder.glob("*.gguf"), None)):
            remedy = f"For a GGUF model, give the file itself: {file}"
        if self.source.has(ADAPTER_CONFIG):
            remedy = "It is an adapter: give it as --adapter, with its base model as the model."
        self._require("config.json", remedy)
        return self._json("config.json")

    @cached_property
    def adapter_config(self) -> dict[str, Any]:
        self._require(ADAPTER_CONFIG, "Give a LoRA adapter that was saved by PEFT.")
        return self._json(ADAPTER_CONFIG)

    @cached_property
    def adapter_tensors(self) -> dict[str, Tensor]:
        self._require(ADAPTER_WEIGHTS, "Pickled weights are never loaded: save the adapter as safetensors.")
        return read_tensors(self.source.fetch(ADAPTER_WEIGHTS))

    @property
    def config_hash(self) -> str:
        return hash_of({k: v for k, v in self.config.items() if k not in ("transformers_version", "_name_or_path")})

    @cached_property
    def generation_config(self) -> dict[str, Any]:
        return self._json("generation_config.json")

    @cached_property
    def language(self) -> Language:
        self._require("tokenizer.json", "Load the tokenizer in transformers and save it again to make one.")
        path = self.source.fetch("tokenizer.json")
        settings = self._json("tokenizer_config.json")
        named = settings if "added_tokens_decoder" in settings else settings | self._json("special_tokens_map.json")
        spellings = {name: named.get(name) for name in SPECIAL_TOKENS}
        spellings = {name: t.get("content") if isinstance(t, dict) else t for name, t in spellings.items()}
        special = {name: token for name, token in spellings.items() if isinstance(token, str)}
        return Language(Tokenizer(read_text(path, JSON_LIMIT), str(path)), self._template(settings), special)

    def _template(self, settings: dict[str, Any]) -> str | None:
        if self.source.has("chat_template.jinja"):
            return read_text(self.source.fetch("chat_template.jinja")).replace("\r\n", "\n")
        template = settings.get("chat_template")
        if isinstance(template, list):
            named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
            template = next(named, {}).get("template", template)
        if template is not None and not isinstance(template, str):
            raise ModelError(f"{self.name} has no chat template named default. Mend tokenizer_config.json.")
        return template or None

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """Every end token that the tokenizer, the config or the generation config names; they may differ."""
        spelled = self.language.special_tokens.get("eos_token")
        found = [self.language.tokenizer.id_of(spelled) if spelled else None]
        for settings in (self.config, self.generation_config):
            stated = settings.get("eos_token_id")
            found += stated if isinstance(stated, list) else [stated]
        if not all(token is None or type(token) is int for token in found):
            raise ModelError(f"eos_token_id of {self.name} is not an id or a list of ids. Mend its config.")
        return frozenset(token for token in found if token is not None)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        if self.source.has(WEIGHTS) or not self.source.has(INDEX):
            self._require(WEIGHTS, "Pickled weights are never loaded: save the model as safetensors.")
            return read_tensors(self.source.fetch(WEIGHTS))
        places = self._json(INDEX).get("weight_map")
        if not isinstance(places, dict) or not all(map(_is_plain_name, places.values())):
            raise ModelError(f"{INDEX} of {self.name} does not map tensors to files beside it. Get a fresh copy.")
        shards = sorted(set(places.values()))
        for shard in shards:
            self._require(shard, f"{INDEX} lists it: download it too.")
        tensors: dict[str, Tensor] = {}
        for shard in shards:
            for name, tensor in read_tensors(self.source.fetch(shard)).items():
                if name not in tensors or places.get(name) == shard:
                    tensors[name] = tensor
        return tensors


def _is_plain_name(file: object) -> bool:
    return isinstance(file, str) and PurePosixPath(file).name == file and not set(file) & set("\\:\0")
