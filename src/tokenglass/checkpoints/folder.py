"""A checkpoint in the Hugging Face layout. Each file is fetched when something asks for it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.base.files import JSON_LIMIT, read_json, read_text
from tokenglass.base.notices import announce
from tokenglass.checkpoints.family_templates import NO_TEMPLATE
from tokenglass.checkpoints.hashes import hash_of
from tokenglass.checkpoints.hub import HubError
from tokenglass.checkpoints.safetensors import read_tensors
from tokenglass.checkpoints.sources import FolderSource, Source
from tokenglass.checkpoints.templates import (
    named_templates,
    opens_with_bos,
    read_template,
    with_bos,
    with_tool_template,
)
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.checkpoints.tokenizer_config import TokenizerConfig
from tokenglass.checkpoints.vocabularies import converted
from tokenglass.text.tokenizer import Tokenizer

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TEMPLATE, TOOL_TEMPLATE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
PROCESSOR_TEMPLATE = "chat_template.json"  # of a model that also reads images


@dataclass(frozen=True)
class Language:
    """All that a model brings to turn requests into ids and ids into text."""

    tokenizer: Tokenizer
    template: str | None
    special_tokens: dict[str, str] = field(default_factory=dict)  # the template's variables
    notices: tuple[str, ...] = ()  # of what the files ask for and is not done
    replaced: Tokenizer | None = None  # the model's own file, where `tokenizer` is another. Stored runs may name it
    template_file: str | None = None  # where the template is from, if it is not the model's own

    def with_template(self, path: Path | None) -> "Language":
        """Return the language with the chat template in a file. It opens with a BOS if the model's own does."""
        if path is None:
            return self
        template = read_template(path)
        if self.template and opens_with_bos(self.template, self.special_tokens):
            template = with_bos(template, self.special_tokens)
        notices = tuple(notice for notice in self.notices if not notice.startswith(NO_TEMPLATE))
        return replace(self, template=template, notices=notices, template_file=str(path.absolute()))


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
    def _tokenizer_config(self) -> TokenizerConfig:
        settings = self._json("tokenizer_config.json")
        if "added_tokens_decoder" in settings:
            return TokenizerConfig(self.name, settings, {})
        return TokenizerConfig(self.name, settings | self._json("special_tokens_map.json"), self._added_tokens())

    def _added_tokens(self) -> dict[str, Any]:
        """A tokenizer.json holds them all. Not asking spares a download to a model that is cached without the file."""
        return {} if self.source.has("tokenizer.json") else self._json("added_tokens.json")

    @cached_property
    def template(self) -> str | None:
        if self.source.has(TEMPLATE):
            named = {"default": self._text(TEMPLATE)}
        else:
            entry = self._tokenizer_config.settings.get("chat_template")
            if entry is None and self._can_have(PROCESSOR_TEMPLATE):
                entry = self._json(PROCESSOR_TEMPLATE).get("chat_template")
            named = named_templates(entry, self.name)
        tool_use = self._text(TOOL_TEMPLATE) if self._can_have(TOOL_TEMPLATE) else named.get("tool_use")
        return with_tool_template(named.get("default"), tool_use)

    def _text(self, file: str) -> str:
        return read_text(self.source.fetch(file)).replace("\r\n", "\n")

    def _can_have(self, file: str) -> bool:
        """Whether a file that the model can do without is at hand. One that is cached without it still loads."""
        try:
            return self.source.has(file) and self.source.fetch(file).is_file()
        except HubError as error:
            announce(f"{file} is not used. {error}")
            return False

    @cached_property
    def language(self) -> Language:
        return self.language_over(None)

    def language_over(self, base: Language | None) -> Language:
        """Read the tokenizer and the template. What an adapter's folder lacks comes from its `base`."""
        config, family = self._tokenizer_config, self._json("config.json").get("model_type")
        original = base and (base.replaced or base.tokenizer)
        if self.source.has("tokenizer.json"):
            text = read_text(path := self.source.fetch("tokenizer.json"), JSON_LIMIT)
            stored = original if original and original.source == text else Tokenizer(text, str(path))
        elif built := converted(self.source, config, family):
            stored, config = built
        elif base:
            stored = base.tokenizer
        else:
            raise ModelError(
                f"{self.name} has no tokenizer.json, tokenizer.model, or vocab.json with merges.txt. "
                "Save the model's tokenizer into it."
            )
        tokenizer, original = config.completed(stored), original or stored
        template = self.template or (base.template if base else None)
        variables = (base.special_tokens if base else {}) | config.variables(template, family)
        notices = dict.fromkeys([*(base.notices if base else ()), *config.unapplied(tokenizer, family)])
        return Language(tokenizer, template, variables, tuple(notices), None if original is tokenizer else original)

    @cached_property
    def stated_end_ids(self) -> frozenset[int]:
        """Every end token that the config or the generation config names; they may differ."""
        found: list[Any] = []
        for settings in (self._json("config.json"), self.generation_config):
            stated = settings.get("eos_token_id")
            found += stated if isinstance(stated, list) else [stated]
        if not all(token is None or type(token) is int for token in found):
            raise ModelError(f"eos_token_id of {self.name} is not an id or a list of ids. Mend its config.")
        return frozenset(token for token in found if token is not None)

    @cached_property
    def end_ids(self) -> frozenset[int]:
        spelled = self.language.special_tokens.get("eos_token")
        own = self.language.tokenizer.id_of(spelled) if spelled else None
        return self.stated_end_ids if own is None else self.stated_end_ids | {own}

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
