"""A loaded embedding model: texts in, one vector for each out."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenglass.base.errors import ContextLengthError, InputError, ModelError
from tokenglass.base.notices import announce
from tokenglass.base.validate import boolean, invalid, whole
from tokenglass.base.wording import listed
from tokenglass.checkpoints.sentence_modules import DenseModule, SentenceModules
from tokenglass.engine.sequence import check_ids
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.models.pooling import dense_layer, normalise, pool
from tokenglass.runs.record import Identity
from tokenglass.text.tokenizer import Tokenizer

Vectors = NDArray[np.float32]
Inputs: TypeAlias = str | Iterable[str] | Iterable[Iterable[int]]
StopCheck = Callable[[], object]  # is called between passes, and may raise to stop the work
BLOCK = 256  # texts that are tokenized at a time
CHARACTERS = 32  # for each token of the context: of a longer text, so much is tokenized first


@dataclass(frozen=True, eq=False)
class Embeddings:
    """A vector for each input. It indexes, iterates and converts to an array as `vectors` does."""

    vectors: Vectors  # [inputs, dimensions]
    tokens: tuple[int, ...]  # how many of each input were read, with its prompt and special tokens
    notices: tuple[str, ...]

    @property
    def digest(self) -> str:
        """The SHA-256 of the vectors, as little-endian float32."""
        return hashlib.sha256(self.vectors.astype("<f4").tobytes()).hexdigest()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.vectors, dtype) if copy else np.asarray(self.vectors, dtype)

    def __len__(self) -> int:
        return len(self.vectors)

    def __iter__(self) -> Iterator[Vectors]:
        return iter(self.vectors)

    def __getitem__(self, index: Any) -> Any:
        return self.vectors[index]


@dataclass(frozen=True)
class TokenStates:
    """A network as an embedder sees it."""

    vocabulary: int
    width: int
    context: int
    batch_tokens: int  # `compute` is given texts of about so many tokens together
    # Takes texts' ids, and the first position wanted of each. Returns each text's states from there on.
    compute: Callable[[Sequence[Sequence[int]], Sequence[int], StopCheck], list[Vectors]]


def dimensions_of(modules: SentenceModules, width: int) -> int:
    width *= len(modules.modes)
    for layer in modules.layers:
        if isinstance(layer, DenseModule):
            if layer.weight.shape[1] != width:
                raise ModelError(f"{layer.weight.name} does not take the {width} numbers before it. Get a fresh copy.")
            width = layer.weight.shape[0]
    return min(width, modules.most_dimensions or width)


def _batches(lengths: Sequence[int], most: int) -> Iterator[slice]:
    start = used = 0
    for n, length in enumerate(lengths):
        if used and used + length > most:
            yield slice(start, n)
            start, used = n, 0
        used += length
    if used:
        yield slice(start, len(lengths))


class Embedder:
    """Threads may share one. A text's vector has the same bits alone and in any batch."""

    def __init__(
        self,
        network: TokenStates,
        tokenizer: Tokenizer,
        modules: SentenceModules,
        identity: Identity,
        notices: Sequence[str] = (),
    ) -> None:
        self.identity, self.tokenizer, self.context = identity, tokenizer, network.context
        self.prompts, self.similarity = dict(modules.prompts), modules.similarity
        self.dimensions = dimensions_of(modules, network.width)
        self._network, self._modules, self._notices = network, modules, tuple(notices)
        self._layers = [dense_layer(layer) if isinstance(layer, DenseModule) else normalise for layer in modules.layers]
        self._before, self._after = tokenizer.special_ids()
        if self.context <= len(self._before) + len(self._after):
            raise InputError(f"A context of {self.context} leaves {identity.name} no room for text. Give more.")
        for notice in notices:
            announce(notice)

    def __repr__(self) -> str:
        return f"<Embedder {self.identity.name}, {self.dimensions:,} dimensions, context {self.context:,}>"

    def embed(
        self,
        inputs: Inputs,
        *,
        prompt_name: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
        check: StopCheck = lambda: None,
        progress: Callable[[int, int], object] = lambda done, total: None,
        quiet: bool = False,
    ) -> Embeddings:
        """Embed a text, a list of texts, or a list of lists of this model's token ids, which are used as they are.

        `prompt_name` picks one of `prompts` to put before each text. `dimensions` keeps the first so many, scaled to
        length 1. An input beyond the context is an error unless `truncate`. `check` is called between passes, and may
        raise to stop the work. `progress` counts inputs. With `quiet`, notices are returned but not printed.
        """
        kept = self.dimensions if dimensions is None else whole("dimensions", dimensions, 1, self.dimensions)
        boolean("truncate", truncate)
        texts, skipped, notices = self._ids_of(inputs, prompt_name, truncate, check)
        if overlong := [n for n, ids in enumerate(texts) if len(ids) > self.context]:
            notices.append(self._cutting_notice(overlong))
            texts = [self._cut(ids) for ids in texts]
        lengths = [len(ids) for ids in texts]
        if empty := [n for n, length in enumerate(lengths) if length <= skipped]:
            raise InputError(f"Input {empty[0]} has no tokens to embed. Give some text, or leave it out.")

        vectors, modes = np.empty((len(texts), kept), np.float32), self._modules.modes
        starts = [length - 1 if modes == ("lasttoken",) else skipped for length in lengths]
        for batch in _batches(lengths, self._network.batch_tokens):
            check()
            states = self._network.compute(texts[batch], starts[batch], check)
            with ieee_arithmetic(), np.errstate(all="ignore"):
                pooled = np.stack([pool(modes, *text) for text in zip(states, starts[batch], strict=True)])
                for layer in self._layers:
                    pooled = layer(pooled)
                vectors[batch] = pooled[:, :kept] if dimensions is None else normalise(pooled[:, :kept])
            progress(batch.stop, len(texts))
        if not np.isfinite(vectors).all():
            raise ModelError("An embedding holds NaN or infinity. The weights are probably damaged: get a fresh copy.")
        for notice in () if quiet else notices:
            announce(notice)
        return Embeddings(vectors, tuple(lengths), (*self._notices, *notices))

    def count(self, texts: Sequence[str], prompt_name: str | None = None) -> list[int]:
        """Return the tokens of each text, with its prompt and special tokens."""
        prompt = self._prompt(prompt_name)
        return [len(ids) for ids in self.tokenizer.encode_all([prompt + text for text in texts])]

    def _prompt(self, name: str | None) -> str:
        if name is None:
            return self.prompts.get(self._modules.default_prompt or "", "")
        if not isinstance(name, str) or name not in self.prompts:
            remedy = f"Give one of: {', '.join(self.prompts)}." if self.prompts else "It has none: leave the name out."
            raise InputError(f"{self.identity.name} has no prompt named {name!r:.80}. {remedy}")
        return self.prompts[name]

    def _ids_of(
        self, inputs: Any, prompt_name: str | None, truncate: bool, check: StopCheck
    ) -> tuple[list[list[int]], int, list[str]]:
        """Return each input's ids, how many first ones the pooling skips, and notices."""
        if isinstance(inputs, bytes | dict) or not isinstance(inputs, Iterable):
            raise invalid("inputs", inputs, "a text, a list of texts, or a list of lists of token ids")
        given, prompt = [inputs] if isinstance(inputs, str) else list(inputs), self._prompt(prompt_name)
        if given and not isinstance(given[0], str):
            return self._checked_ids(given, prompt_name, truncate)
        texts: list[list[int]] = []
        for start in range(0, len(given), BLOCK):
            check()
            block = list(enumerate(given[start : start + BLOCK], start))
            for n, text in block:
                if not isinstance(text, str):
                    raise invalid(f"Input {n}", text, "a text, like the inputs before it")
            starts = self.tokenizer.encode_all([self._enough_of(prompt + text) for _, text in block])
            for (n, text), ids in zip(block, starts, strict=True):
                partial = len(prompt + text) > CHARACTERS * self.context
                if partial and len(ids) < 2 * self.context:
                    ids, partial = self.tokenizer.encode_all([prompt + text])[0], False
                if not truncate:
                    self._require_fit(n, ids, "over " * partial)
                if max(ids, default=0) >= self._network.vocabulary:
                    raise InputError(f"Input {n} holds a token that the model has no weights for. Remove it.")
                texts.append(ids)
        if self._modules.include_prompt or not prompt:
            return texts, 0, []
        ids = self.tokenizer.encode_all([prompt])[0]
        return texts, len(ids) - any(last in self.tokenizer.controls.values() for last in ids[-1:]), []

    def _enough_of(self, text: str) -> str:
        most = CHARACTERS * self.context
        return text[-most:] if self._modules.cut_left else text[:most]

    def _checked_ids(
        self, given: list[Any], prompt_name: str | None, truncate: bool
    ) -> tuple[list[list[int]], int, list[str]]:
        if prompt_name is not None:
            raise InputError("Token ids are embedded as they are, with no prompt. Give texts, or no prompt name.")
        texts = []
        for n, item in enumerate(given):
            ids: list[Any] = list(item) if isinstance(item, list | tuple | np.ndarray) else [None]
            if not all(isinstance(token, Integral) and not isinstance(token, bool) for token in ids):
                raise invalid(f"Input {n}", item, "only texts, or only lists of token ids")
            check_ids(ids, self._network.vocabulary, f"input {n}")
            if not truncate:
                self._require_fit(n, ids)
            texts.append([int(token) for token in ids])
        before, after = self._before, self._after
        if all(ids[: len(before)] == before and ids[len(ids) - len(after) :] == after for ids in texts):
            return texts, 0, []
        usual = f"The model's tokenizer puts {before} before a text and {after} after it"
        return texts, 0, [f"{usual}, and some of the ids given lack those. They are embedded as they are."]

    def _require_fit(self, n: int, ids: Sequence[int], over: str = "") -> None:
        if len(ids) > self.context:
            raise ContextLengthError(
                f"Input {n} has {over}{len(ids):,} tokens, and {self.identity.name} embeds at most {self.context:,}. "
                "Split it, or ask for it to be cut, with truncate."
            )

    def _cut(self, ids: list[int]) -> list[int]:
        """Cut ids to the context, and keep the special tokens around them."""
        if len(ids) <= self.context:
            return ids
        tail = self.context - len(self._before) if self._modules.cut_left else len(self._after)
        return ids[: self.context - tail] + ids[len(ids) - tail :]

    def _cutting_notice(self, cut: Sequence[int]) -> str:
        named = [*map(str, cut[:10]), *([f"{len(cut) - 10:,} more"] if len(cut) > 10 else [])]
        which = f"Inputs {listed(named)} were" if len(cut) > 1 else f"Input {cut[0]} was"
        return f"{which} cut to the {'last' if self._modules.cut_left else 'first'} {self.context:,} tokens."
