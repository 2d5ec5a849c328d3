"""How tokenizers cut a text. It needs no weights and no kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import regex
from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.api.names import ModelLike, language_of
from tokenglass.api.requests import build_request
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.prefix import common_length
from tokenglass.base.validate import invalid
from tokenglass.base.wording import counted
from tokenglass.checkpoints.folder import Language
from tokenglass.display.drawing import one_line, sections, stack, table, title
from tokenglass.display.report import TableReport, as_row
from tokenglass.inspect.arguments import PromptLike
from tokenglass.prompt.assembly import assemble
from tokenglass.runs.record import Prompt
from tokenglass.text.pieces import Piece
from tokenglass.text.tokenizer import Span, Tokenizer
from tokenglass.text.visible import visible, visible_passage

MOST_CHARACTERS, MOST_ROWS = 1 << 20, 500
SHADES = ("black on color(153)", "black on color(229)", "black on color(157)", "black on color(218)")


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    token: Piece
    bytes: str  # in hexadecimal
    offsets: Span  # in code points of the text; tokens that share a character share its span
    kind: str  # text, control, or added: put in by the tokenizer, as BOS is


@dataclass(frozen=True)
class TextCounts:
    symbols: int  # what a reader sees as one character: Unicode's grapheme clusters
    code_points: int
    bytes: int
    tokens: int


@dataclass(frozen=True)
class Tokenization:
    model: str
    text: str  # with `chat`, the rendered template
    tokens: tuple[Token, ...]
    counts: TextCounts
    round_trip: bool
    decoded: str
    notices: tuple[str, ...] = ()

    @property
    def ids(self) -> list[int]:
        return [token.id for token in self.tokens]


def _round_trip(cut: Tokenization) -> str:
    if cut.round_trip:
        return "The text survives a round trip."
    at = common_length(cut.text, cut.decoded)
    was, now = (ascii(text[at : at + 12]) for text in (cut.text, cut.decoded))
    return f"The text does not survive a round trip: at code point {at:,}, {was} comes back as {now}."


def _left_off(cut: Tokenization) -> str | None:
    more = len(cut.tokens) - MOST_ROWS
    return f"{counted(more, 'more token')} are left off here; the JSON has them all." if more > 0 else None


def _strip(cut: Tokenization) -> Text:
    strip = Text(overflow="fold")
    for token, shade in zip(cut.tokens[:MOST_ROWS], cycle(SHADES), strict=False):
        strip.append(visible(token.token), shade).append(" ")
    return strip


@dataclass(frozen=True, repr=False)
class Tokens(TableReport):
    chat: bool
    tokenizers: tuple[Tokenization, ...]

    def _alone(self, cut: Tokenization) -> RenderableType:
        rows, c = table(">#", "token", ">id", "bytes", "offsets", ""), cut.counts
        for n, (t, shade) in enumerate(zip(cut.tokens[:MOST_ROWS], cycle(SHADES), strict=False)):
            note = t.kind if t.kind != "text" else "" if isinstance(t.token, str) else "part of a character"
            span = "" if t.kind == "added" else f"{t.offsets[0]}-{t.offsets[1]}"
            rows.add_row(str(n), Text.assemble((visible(t.token), shade)), str(t.id), t.bytes, span, Text(note, "dim"))
        counts = (c.symbols, "symbol"), (c.code_points, "code point"), (c.bytes, "byte"), (c.tokens, "token")
        return sections(
            stack(title(one_line(cut.model)), visible_passage(cut.text).removesuffix("\n") if self.chat else None),
            rows if cut.tokens else None,
            _left_off(cut),
            Group(title(", ".join(counted(*pair) for pair in counts)), _round_trip(cut)),
        )

    def _side_by_side(self) -> RenderableType:
        cuts = self.tokenizers
        rows = table("", *[""] * len(cuts))
        rows.show_header = False
        rows.add_row("", *(title(one_line(cut.model)) for cut in cuts))
        for name in ("symbols", "code_points", "bytes", "tokens"):
            rows.add_row(name.replace("_", " "), *(f"{getattr(cut.counts, name):,}" for cut in cuts))
        rows.add_row("round trip", *("survives" if cut.round_trip else _round_trip(cut) for cut in cuts))
        rows.add_row("pieces", *map(_strip, cuts))
        rows.add_row("ids", *(" ".join(map(str, cut.ids[:MOST_ROWS])) for cut in cuts))
        if any(map(_left_off, cuts)):
            rows.add_row("", *map(_left_off, cuts))
        rows.columns[0].no_wrap = True
        return rows

    def _table_rows(self) -> Iterable[Any]:
        return ({"model": cut.model} | as_row(token) for cut in self.tokenizers for token in cut.tokens)

    def __rich__(self) -> RenderableType:
        return self._alone(self.tokenizers[0]) if len(self.tokenizers) == 1 else sections(self._side_by_side())


def _offsets(prompt: Prompt, tokenizer: Tokenizer, add_special: bool, chat: bool) -> list[Span]:
    """Return each token's span, by encoding the text again as `assemble` did."""
    plain = [part.characters for part in prompt.parts if chat and part.source != "template"]
    encoding = tokenizer.encode(prompt.text, add_special=add_special, plain=plain)
    if tuple(encoding.ids) == prompt.ids:
        return encoding.offsets
    spans, at = [], 0  # a control token is spelled outside any part, in a tool call for one: count the pieces instead
    for token in prompt.ids:
        spans.append((at, at := at + sum(byte & 0xC0 != 0x80 for byte in tokenizer.piece(token))))
    return spans


def tokenize_with(
    name: str, language: Language, text: Any, chat: bool, system: str | None, think: bool | None = None
) -> Tokenization:
    tokenizer = language.tokenizer
    assembled = assemble(build_request(language, text, system, raw=not chat, think=think), tokenizer)
    for notice in assembled.notices:
        announce(f"{name}: {notice}")
    prompt, controls = assembled.prompt, set(tokenizer.controls.values())
    offsets = _offsets(prompt, tokenizer, not chat or language.template is None, chat)
    found = []
    for n, span in zip(prompt.ids, offsets, strict=True):
        kind = "text" if n not in controls else "added" if span[0] == span[1] else "control"
        found.append(Token(n, tokenizer.token(n), tokenizer.piece(n).hex(" "), span, kind))
    decoded = tokenizer.decode([token.id for token in found if token.kind != "added"])
    counts = TextCounts(len(regex.findall(r"\X", prompt.text)), len(prompt.text), len(prompt.text.encode()), len(found))
    return Tokenization(
        name, prompt.text, tuple(found), counts, decoded == prompt.text, decoded, tuple(assembled.notices)
    )


def tokens(
    model: "ModelLike | Sequence[ModelLike]",
    text: PromptLike,
    *,
    chat: bool = False,
    system: str | None = None,
    think: bool | None = None,
    revision: str | None = None,
) -> Tokens:
    """Cut a text as `complete` would, or as `chat` would. A list of models sets their tokenizers side by side."""
    models = list(model) if isinstance(model, list | tuple) else [model]
    if not models or (revision is not None and len(models) > 1):
        raise InputError("Give one model or more, and a revision with a single one only.")
    if not isinstance(text, str) and not chat:
        raise invalid("text", text, "a string, or messages with chat=True")
    if think is not None and not chat:
        raise InputError("The switch for reasoning needs the chat template. Add --chat (in Python, chat=True).")
    if isinstance(text, str) and len(text) > MOST_CHARACTERS:
        raise InputError(f"The text is longer than the limit of {MOST_CHARACTERS:,} characters. Give a part of it.")
    return Tokens(chat, tuple(tokenize_with(*language_of(one, revision), text, chat, system, think) for one in models))
