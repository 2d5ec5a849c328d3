"""Refusing a text that is far beyond the context before all of it is cut into tokens, which can take gigabytes."""

from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.prompt.history import PINNED
from tokenglass.runs.record import Request
from tokenglass.text.tokenizer import Tokenizer

LONG, SLICE = 1 << 20, 1 << 16  # characters
MARGIN = 2  # slices cut words in two, so anything nearer the context than this is counted exactly


def _least_tokens(text: str, tokenizer: Tokenizer, enough: int) -> int:
    counted = 0
    for start in range(0, len(text), SLICE):
        try:
            counted += tokenizer.count([text[start : start + SLICE]])[0] // MARGIN
        except InputError:  # half a word may be unknown where the whole is not
            break
        if counted > enough:
            break
    return counted


def refuse_overlong(request: Request, tokenizer: Tokenizer, context: int) -> None:
    """Check the texts that no policy trims: a raw prompt, the system prompt and the latest message."""
    messages = request.messages or ()
    kept = [*(message for message in messages[:-1] if message["role"] in PINNED), *messages[-1:]]
    for text in (request.text or "", *(message["content"].strip() for message in kept)):  # as a template may
        if len(text) > LONG and (least := _least_tokens(text, tokenizer, context)) > context:
            raise ContextLengthError(
                f"The prompt has at least {least:,} tokens and the context holds {context:,}. "
                "Shorten it, or send its long text as a document."
            )
