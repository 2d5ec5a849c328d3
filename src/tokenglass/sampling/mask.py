"""Which tokens a grammar allows next. llguidance works that out.

It and the schema compiler are slow to import, so they wait until a request has a grammar.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.wording import some_of
from tokenglass.sampling.grammar import Rules
from tokenglass.sampling.matcher import build, cause_of, on_deep_stack
from tokenglass.sampling.settings import Settings
from tokenglass.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

BYTES_PER_LINE, BYTES_PER_CHARACTER = 8192, 768  # of stack, to compile a line of Lark or a character of a schema


class _Vocabulary:
    """What llguidance asks of a tokenizer: the model's tokens, then one for each byte, then an end of its own.

    A control token is given no bytes, so no grammar allows it, unless it marks a call or reasoning.
    """

    def __init__(self, tokenizer: Tokenizer, width: int, markers: frozenset[str]) -> None:
        hidden = {token for spelling, token in tokenizer.controls.items() if spelling not in markers}
        self.tokens = [b"" if token in hidden else tokenizer.piece(token) for token in range(width)]
        self.tokens += [*(bytes([byte]) for byte in range(256)), b"<end>"]
        self.bos_token_id, self.eos_token_id, self.special_token_ids = None, width + 256, [width + 256]
        self._width = width

    def __call__(self, data: bytes) -> list[int]:
        return [self._width + byte for byte in data]


@lru_cache(maxsize=4)
def _vocabulary(tokenizer: Tokenizer, width: int, markers: frozenset[str]) -> "LLTokenizer":
    from llguidance import LLTokenizer, TokenizerWrapper

    return LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer, width, markers)))


@dataclass(frozen=True)
class Grammar:
    matcher: "LLMatcher"  # where the answer begins; it is copied, never moved
    width: int
    notices: tuple[str, ...]
    patterns: tuple[str, ...] = ()  # where the schemas have them


def _first_version(rules: Rules, vocabulary: "LLTokenizer", width: int) -> Grammar:
    from tokenglass.sampling import first_mask

    rules = first_mask.checked(rules)
    matcher = build(vocabulary, first_mask.grammar(rules), rules.version)
    first_bytes = matcher.compute_logit_bias()[width : width + 256]  # some faults show no sooner
    if matcher.is_error():
        first_mask.refuse(rules, matcher.get_error())
    if not any(first_bytes[ord(" ") + 1 :]):
        first_mask.refuse(rules, "no value can begin, as when a $ref leads back to itself")
    return Grammar(matcher, width, first_mask.notices(rules))


def _compiled(rules: Rules, vocabulary: "LLTokenizer", width: int, fault: str | None = None) -> Grammar:
    from tokenglass.sampling import schemas

    text, parts = schemas.written(rules, fault)
    matcher = on_deep_stack(lambda: build(vocabulary, text, rules.version), text.count("\n") * BYTES_PER_LINE)
    matcher.compute_bitmask()  # some faults show no sooner
    if not matcher.is_error():
        notices = tuple(notice for part in parts for notice in part.notices)
        return Grammar(matcher, width, notices, tuple(pattern for part in parts for pattern in part.patterns))
    if fault or (rules.strict and all(function.strict for function in rules.functions)):
        raise InputError(f"The schema cannot be enforced: {cause_of(matcher.get_error())}. Simplify it.")
    return _compiled(rules, vocabulary, width, cause_of(matcher.get_error()))


def compile_rules(rules: Rules, prefix: str, tokenizer: Tokenizer, width: int) -> Grammar:
    """Compile the grammar and consume `prefix`, the part of the answer that the prompt holds already."""
    from tokenglass.sampling import schemas

    vocabulary, length = _vocabulary(tokenizer, width, rules.markers), schemas.length_of(rules)
    if rules.version == 1:
        grammar = on_deep_stack(lambda: _first_version(rules, vocabulary, width), length * BYTES_PER_CHARACTER)
    else:
        grammar = _compiled(rules, vocabulary, width)
    matcher = grammar.matcher
    data = prefix.encode()
    if (taken := matcher.try_consume_tokens([width + byte for byte in data])) < len(data):
        place = data[taken:].decode(errors="ignore")
        raise InputError(f"The prefill breaks the schema or the tool choice at {place!r:.40}. Change or remove it.")
    if matcher.is_stopped():
        raise InputError("The prefill is a whole answer already, so the model has nothing to write. Shorten it.")
    return grammar


class Mask:
    """One answer's state in a grammar. It depends on the tokens written and on nothing else.

    A forced token may break the grammar. No answer could satisfy it after that, so the mask is then lifted.
    """

    def __init__(self, grammar: Grammar, settings: Settings, written: Sequence[int] = ()) -> None:
        self._matcher, self._width = grammar.matcher.deep_copy(), grammar.width
        self._textless = [token for token in (*settings.end_ids, *settings.stop_ids) if token < grammar.width]
        self._ending = [token for token in self._textless if token in settings.stop_ids or not settings.ignore_eos]
        self._steps, self._patterns = 0, grammar.patterns
        self.notices: tuple[str, ...] = ()  # one, once the mask is lifted
        for token in written:
            self._follow(token)

    def allowed(self) -> NDArray[np.bool_] | None:
        """Return a flag for each id, or None once lifted. End tokens are allowed where the answer is complete."""
        if self.notices:
            return None
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8, self._width).astype(np.bool_)
        allowed[self._textless] = False
        allowed[self._ending] = self._matcher.is_accepting()
        return allowed

    def advance(self, token: int) -> None:
        if self._follow(token):
            announce(self.notices[0])

    def _follow(self, token: int) -> bool:
        """Consume a token. True if it lifts the mask."""
        step, self._steps = self._steps, self._steps + 1
        if self.notices:
            return False
        fits = self._matcher.is_accepting() if token in self._textless else self._matcher.try_consume_tokens([token])
        if not (fits or self._matcher.is_error()):
            self.notices = (f"The token forced at step {step} breaks the grammar, so the mask is off from there on.",)
        return bool(self.notices)

    @property
    def closed(self) -> bool:
        """Whether the answer is complete and nothing can be added."""
        return not self.notices and self._matcher.is_stopped() and not self._matcher.is_error()

    @property
    def failure(self) -> str | None:
        if not self._matcher.is_error():
            return None
        costly = f"Simplify the {some_of(self._patterns, 5)}" if self._patterns else "Simplify it"
        return f"The schema is too costly to follow here ({cause_of(self._matcher.get_error())}). {costly}."
