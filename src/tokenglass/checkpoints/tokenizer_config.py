"""What `tokenizer_config.json` and its older companions add to a vocabulary, as transformers reads them."""

import json
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from tokenglass.base.errors import InputError, ModelError
from tokenglass.text.tokenizer import Tokenizer

SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
GENERIC = "TokenizersBackend"  # transformers' class that follows the files, and has no rules of its own

# The special tokens of each of transformers' classes, where the config names none.
CLASS_TOKENS = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GemmaTokenizer": {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "unk", "pad", "mask")},
}
# The class for a family. For the first lot, transformers overrules the config.
_FIXED = {"qwen2": "Qwen2Tokenizer", "mistral": GENERIC, "phi3": GENERIC, "granite": GENERIC}
_USUAL = {"gpt2": "GPT2Tokenizer", "qwen3": "Qwen2Tokenizer"}
_USUAL |= dict.fromkeys(("gemma3", "gemma3_text"), "GemmaTokenizer")
_USUAL |= {"bert": "BertTokenizer", "distilbert": "DistilBertTokenizer", "roberta": "RobertaTokenizer"}


class AddedToken(msgspec.Struct, frozen=True):
    content: str
    special: bool = False
    normalized: bool | None = None  # by default, unless it is special
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False

    def entry(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | ({"normalized": not self.special} if self.normalized is None else {})


class _AddedTokens(msgspec.Struct):
    added_tokens: list[AddedToken] = []


def add_tokens(data: dict[str, Any], tokens: Iterable[AddedToken]) -> dict[str, int]:
    """Add tokens to a parsed tokenizer.json, with new ids where they have none. Returns the id of every token."""
    vocabulary = data["model"]["vocab"]
    ids = dict(vocabulary) if isinstance(vocabulary, dict) else {piece: n for n, (piece, _) in enumerate(vocabulary)}
    entries = {entry["content"]: entry for entry in data.get("added_tokens", [])}
    ids |= {content: entry["id"] for content, entry in entries.items()}
    for token in tokens:
        entries[token.content] = {"id": ids.setdefault(token.content, len(ids)), **token.entry()}
    data["added_tokens"] = sorted(entries.values(), key=lambda entry: entry["id"])
    return ids


@dataclass(frozen=True)
class TokenizerConfig:
    name: str  # of the model
    settings: Mapping[str, Any]
    added_ids: Mapping[str, Any]  # added_tokens.json

    def tokenizer_class(self, family: Any) -> str:
        stated = str(self.settings.get("tokenizer_class") or _USUAL.get(str(family), GENERIC)).removesuffix("Fast")
        return _FIXED.get(str(family), GENERIC if stated == "PreTrainedTokenizer" else stated)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "TokenizerConfig":
        return replace(self, settings={**defaults, **self.settings})

    def _special(self, value: Any) -> AddedToken:
        fields = value if isinstance(value, dict) else {"content": value}
        return self._checked(fields | {"special": True}, AddedToken)  # type: ignore[no-any-return]

    def _checked(self, value: Any, kind: Any) -> Any:
        try:
            return msgspec.convert(value, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise ModelError(f"{self.name} lists a token wrongly ({error}). Mend its tokenizer's config.") from None

    @property
    def named(self) -> dict[str, AddedToken]:
        """The special tokens that have a name, such as eos_token or a model's own image_token."""
        extra = self.settings.get("extra_special_tokens")
        given = {key: self.settings.get(key) for key in (*SPECIAL_TOKENS, *self.settings) if key.endswith("_token")}
        given |= extra if isinstance(extra, dict) else {}
        spellings = {key: value.get("content") if isinstance(value, dict) else value for key, value in given.items()}
        return {key: self._special(given[key]) for key, spelled in spellings.items() if isinstance(spelled, str)}

    @property
    def unnamed(self) -> list[AddedToken] | None:
        """The other special tokens, if the config has such a list."""
        given = self.settings.get("extra_special_tokens") or self.settings.get("additional_special_tokens")
        return [self._special(value) for value in given] if isinstance(given, list) else None

    @property
    def numbered(self) -> dict[int, AddedToken]:
        """The tokens that come with an id, in its order."""
        named = {token.content for token in self.named.values()}
        special = named | {token.content for token in self.unnamed or ()}
        tokens = self._checked(self.settings.get("added_tokens_decoder") or {}, dict[int, AddedToken])
        tokens |= {n: AddedToken(t, t in special) for t, n in self._checked(self.added_ids, dict[str, int]).items()}
        marked = {n: t.entry() | {"special": t.special or t.content in named} for n, t in tokens.items()}
        return {n: AddedToken(**marked[n]) for n in sorted(marked)}

    def unnormalized(self) -> "TokenizerConfig":
        """The same config, with its numbered tokens matched in the text as it is given."""
        tokens = {str(n): token.entry() | {"normalized": False} for n, token in self.numbered.items()}
        return replace(self, settings={**self.settings, "added_tokens_decoder": tokens}, added_ids={})

    def added_tokens(self, present: Container[str] = ()) -> list[AddedToken]:
        """The numbered tokens, then the special tokens that are neither among them nor `present`."""
        tokens = {token.content: token for token in self.numbered.values()}
        for token in (*self.named.values(), *(self.unnamed or ())):
            if token.content not in present:
                tokens.setdefault(token.content, token)
        return [token for token in tokens.values() if token.content]

    def completed(self, tokenizer: Tokenizer) -> Tokenizer:
        """Return the tokenizer with the tokens that only the config has, or has with other rules; else the same one."""
        listed = msgspec.json.decode(tokenizer.source, type=_AddedTokens).added_tokens
        rules = {token.content: token.entry() | {"special": None} for token in listed}
        tokens = [t for t in self.added_tokens(rules) if rules.get(t.content) != t.entry() | {"special": None}]
        if not tokens:
            return tokenizer
        add_tokens(data := json.loads(tokenizer.source), tokens)
        return Tokenizer(json.dumps(data), f"The tokenizer of {self.name}")

    def variables(self, template: str | None, family: Any) -> dict[str, str]:
        """The template's variables: the usual special tokens that are stated, and any other that it mentions."""
        named = self.with_defaults(CLASS_TOKENS.get(self.tokenizer_class(family), {})).named
        usual = self.settings.keys() & SPECIAL_TOKENS
        return {key: token.content for key, token in named.items() if key in usual or key in (template or "")}

    @property
    def bert_rules(self) -> dict[str, bool]:
        """The stated rules for case, accents and Chinese, by their names in a BertNormalizer."""
        keys = {"lowercase": "do_lower_case", "handle_chinese_chars": "tokenize_chinese_chars"}
        stated = {name: self.settings.get(keys.get(name, name)) for name in (*keys, "strip_accents")}
        return {name: value for name, value in stated.items() if isinstance(value, bool)}

    def prefix_space(self, kind: str) -> str:
        """Where a class puts a space before text: at the start ("first"), after control tokens too, or "never"."""
        stated = self.settings.get("add_prefix_space")
        if kind == "LlamaTokenizer":
            return "never" if stated is False else "always" if self.settings.get("legacy") else "first"
        return "always" if stated and kind != "GemmaTokenizer" else "never"

    def unapplied(self, tokenizer: Tokenizer, family: Any) -> list[str]:
        """Say what in the config gives other ids under transformers, and is not followed here."""
        keys = [key for key in ("split_special_tokens", "fix_mistral_regex", "auto_map") if self.settings.get(key)]
        notices = [f"The tokenizer_config.json of {self.name} sets {key}, which is not applied." for key in keys]
        kind = self.tokenizer_class(family)
        rebuilt = kind in CLASS_TOKENS and tokenizer.spelling.byte_level == (
            kind in ("GPT2Tokenizer", "Qwen2Tokenizer")
        )
        if rebuilt and _prefix_space_of(tokenizer) not in (None, self.prefix_space(kind)):
            notices.append(
                f"The tokenizer.json of {self.name} puts a space before text otherwise than its tokenizer_config.json "
                "(add_prefix_space, legacy). The first is followed here, and the second by transformers 5."
            )
        return notices


def _prefix_space_of(tokenizer: Tokenizer) -> str | None:
    control = next(iter(tokenizer.controls), None)
    try:
        spelled = b"".join(map(tokenizer.piece, tokenizer.encode(f"a{control}a").ids)).decode(errors="replace")
    except InputError:
        return None
    return {f"a{control}a": "never", f" a{control}a": "first", f" a{control} a": "always"}.get(spelled)
