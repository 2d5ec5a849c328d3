"""What a model is asked when turns are to be summarised."""

from collections.abc import Iterable

from tokenglass.prompt.history import Turn, texts_of
from tokenglass.text.tokenizer import Tokenizer
from tokenglass.text.tool_formats.syntax import END_THINK, THINK

SPEAKERS = {"user": "User", "assistant": "Assistant", "call": "Tool call", "tool": "Tool result"}
# Without the given first words, SmolLM2-360M copies the transcript.
ASK = (
    'Summarise the conversation above in a few sentences, beginning with "The user". '
    "Keep instructions, names and numbers."
)
NO_THOUGHT = f"{THINK}\n\n{END_THINK}\n\n"  # begins the answer of a model that would spend its tokens on reasoning
BEGUN = "Summary:"  # does the same where reasoning is marked by control tokens, which a prefill cannot hold
LONGEST_TOKEN = 32  # characters; it bounds how much is encoded, and a longer token merely shortens a stretch


def transcript(turns: Iterable[Turn]) -> str:
    return "".join(f"{SPEAKERS[kind]}: {text}\n" for turn in turns for kind, text in texts_of(turn))


def instruction(earlier: str, stretch: str) -> str:
    prefix = f"Earlier: {earlier}\n" if earlier else ""
    return f"{prefix}{stretch}\n{ASK}"


def prefix_of(text: str, tokens: int, tokenizer: Tokenizer) -> str:
    """At most that many tokens, ending with a line if one ends in its second half."""
    text = text[: tokens * LONGEST_TOKEN]
    offsets = tokenizer.encode(text, plain=[(0, len(text))]).offsets
    if len(offsets) <= tokens:
        return text
    end = max(1, offsets[tokens][0])
    return text[: text.rfind("\n", end // 2, end) + 1 or end]
