"""Building llguidance's matchers. It is imported when a request has a grammar."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from tokenglass.base.forking import fork_safe_lock

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

T = TypeVar("T")
NOTHING = "no text matches"
LEAST_STACK = 32 << 20  # bytes. Only what is used of a stack takes memory
# Spelling out escapes and the orders of keys takes more of each than llguidance's defaults allow.
LIMITS: dict[str, Any] = {
    "max_items_in_row": 50_000,
    "step_max_items": 1_000_000,
    "initial_lexer_fuel": 10_000_000,
    "step_lexer_fuel": 2_000_000,
}
_sizing = fork_safe_lock()


def on_deep_stack(work: Callable[[], T], size: int) -> T:
    """Run `work` on a thread with `size` more bytes of stack than the least.

    llguidance follows references by recursion, and overflowing a native stack would end the process.
    """
    result = Future[T]()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    with _sizing:
        usual = threading.stack_size(LEAST_STACK + (size >> 20 << 20))
        try:
            threading.Thread(target=run, name="tokenglass-grammar", daemon=True).start()
        finally:
            threading.stack_size(usual)
    return result.result()


def build(vocabulary: "LLTokenizer", grammar: str, version: int) -> "LLMatcher":
    from llguidance import LLMatcher, LLParserLimits

    limits = LLParserLimits(verbose_errors=False, **(LIMITS if version > 1 else {}))
    return LLMatcher(vocabulary, grammar, log_level=0, limits=limits)


def cause_of(message: str) -> str:
    """llguidance's message, without the grammar that it quotes."""
    told = re.split(r"\n\s*\d+ \||\s<non-verbose|\s<backtrace", message)[0].rpartition("JSON schema: ")[2]
    told = told.rpartition("error: ")[2].partition(". Enable")[0]
    return " ".join(told.split())[:200]


@cache
def _bytes() -> "LLTokenizer":
    from llguidance import LLTokenizer

    return LLTokenizer("byte")


def fault_in(expression: str) -> str | None:
    """Try a terminal or a %json rule by itself. Return why it is of no use, which may be `NOTHING`, or else None."""
    matcher = build(_bytes(), f"start: {expression}" if expression[0] == "%" else f"start: T\nT: {expression}", 2)
    matcher.compute_bitmask()
    error = matcher.get_error()
    return NOTHING if error.startswith("NoExtension") or "Unsatisfiable" in error else cause_of(error) or None
