"""From a corpus to the examples that a transformer learns from and those that it is tested on."""

from dataclasses import dataclass

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.train.corpus import Corpus
from tokenglass.train.encoding import Encoder
from tokenglass.train.transformer.chats import ChatFormat, chat_examples
from tokenglass.train.transformer.examples import Example, Examples, Lines, Rows, Windows, scoring_windows

CONTEXT, LONGEST_CONTEXT = 256, 4096  # of a new model, unless it is given
SAMPLE_PROMPT = 5  # tokens


@dataclass(frozen=True)
class Dataset:
    examples: Examples
    held_out: list[Example]
    tokens: int  # that are learned from in one pass
    context: int
    prompt: list[int]  # what each sample goes on from


def _chats(kept: Corpus, held: Corpus, form: ChatFormat, context: int, most: int) -> Dataset:
    rows, tests = (chat_examples(part.chats, form, context or most) for part in (kept, held))
    context = context or max(min(CONTEXT, most), *(len(row.inputs) for row in (*rows, *tests)))
    shown = (tests or rows)[0]
    prompt = shown.ids[: shown.learned.argmax() + 1].tolist()
    return Dataset(Rows(rows), tests, sum(int(row.learned.sum()) for row in rows), context, prompt)


def _lines(kept: Corpus, held: Corpus, encoder: Encoder, context: int, most: int) -> Dataset:
    if encoder.eos is None:
        raise InputError("The tokenizer has no end token to close each line with. Leave --lines out, or use another.")
    rows, tests, needed = encoder.framed(kept.texts), encoder.framed(held.texts), min(CONTEXT, most)
    for part, encoded in ((kept, rows), (held, tests)) if held else ((kept, rows),):
        sizes = encoded.ends - encoded.starts - 1
        if sizes.min() < 1:
            raise InputError(f"The line {part.texts[int(sizes.argmin())]!r:.60} has no token to learn. Remove it.")
        if sizes.max() > (context or most):
            raise InputError(
                f"The line {part.texts[int(sizes.argmax())][:40]!r}… needs {sizes.max():,} positions and the context "
                f"holds {context or most:,}. Shorten it, raise --context, or leave --lines out."
            )
        needed = max(needed, int(sizes.max()))
    examples = [Example.whole(tests.text(n)) for n in range(len(tests.ends))]
    return Dataset(Lines(rows), examples, len(rows.ids) - len(rows.ends), context or needed, rows.ids[:1].tolist())


def _running_text(kept: Corpus, held: Corpus, encoder: Encoder, context: int) -> Dataset:
    ids, tests = encoder.framed(kept.texts, bos=False).ids, encoder.framed(held.texts, eos=False)
    if len(ids) < 2:
        raise InputError(f"{kept.name} is too short: it has no token that follows another. Give more text.")
    examples = [e for n in range(len(tests.ends)) for e in scoring_windows(tests.text(n), encoder.bos, context)]
    examples = [example for example in examples if example.learned.any()]
    windows = Windows(ids, encoder.bos, context)
    prompt = (examples[0] if examples else windows.take(0, 0)).inputs[:SAMPLE_PROMPT].tolist()
    return Dataset(windows, examples, len(ids), context, prompt)


def prepare(kept: Corpus, held: Corpus, encoder: Encoder, form: ChatFormat, context: int, most: int) -> Dataset:
    """Build the dataset. A `context` of 0 is chosen to fit the data, within the model's `most` positions."""
    if lost := {character for text in kept.prose() for character in encoder.tokenizer.lost_characters(text)}:
        names = ", ".join(f"U+{ord(character):04X}" for character in sorted(lost)[:8])
        announce(f"The tokenizer lacks tokens for {names}, so the model does not see those characters whole.")
    if kept.chats:
        return _chats(kept, held, form, context, most)
    if kept.lines:
        return _lines(kept, held, encoder, context, most)
    return _running_text(kept, held, encoder, context or min(CONTEXT, most))
