"""How probabilities, tokens and tables look."""

import codecs
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from tokenglass.text.pieces import Piece, piece_bytes
from tokenglass.text.visible import harmless, visible, visible_passage

# Blue to orange, which stays apart for the colour-blind; black on a light ground suits dark and light terminals.
BANDS = (
    (0.9, "90% or more", "black on color(111)"),
    (0.5, "50-90%", "black on color(153)"),
    (0.1, "10-50%", "black on color(229)"),
    (0.01, "1-10%", "black on color(215)"),
    (0.0, "under 1%", "black on color(203)"),
)
MARKED_BELOW = 0.5
Rated = Sequence[tuple[Piece, float | None]]  # tokens and their probabilities; None where one is not scored


def percent(probability: float) -> str:
    """Format a probability, never rounding it to 0% or 100%."""
    if probability in (0, 1):
        return f"{probability:.0%}"
    if probability >= 0.9995:
        return ">99.9%"
    if probability >= 0.001:
        return f"{probability:.1%}"
    return f"{probability:.3%}" if probability >= 1e-5 else f"{100 * probability:.0e}%".replace("e-0", "e-")


def probability_of(logprob: float | None) -> float:
    return 0.0 if logprob is None else math.exp(min(logprob, 0.0))


def chance(logprob: float | None) -> str:
    """Format a whole text's probability, which may be too small for a float."""
    if logprob is None or logprob >= math.log(1e-3):
        return percent(probability_of(logprob))
    digits = -logprob / math.log(10)
    return f"1 in {10**digits:,.0f}" if digits < 9 else f"1 in 10^{digits:.1f}"


def one_line(text: str) -> str:
    """Escape line breaks and control characters in text from outside."""
    return harmless(text).replace("\n", "\\n")


def band(probability: float) -> str:
    return next((style for floor, _, style in BANDS if probability >= floor), BANDS[-1][2])


def token_text(token: Piece, probability: float | None = None) -> Text:
    text = Text()
    text.append(visible(token) or "(empty)", None if probability is None else band(probability))
    return text


def probability_bar(probability: float, width: int = 12) -> Text:
    whole, eighths = divmod(round(min(max(probability, 0.0), 1.0) * width * 8), 8)
    bar = "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
    return Text(bar.ljust(width), "cyan", no_wrap=True, overflow="crop")


def ending(tokens: Sequence[Piece], count: int = 6) -> str:
    """The last few tokens, on one line."""
    return ("…" if len(tokens) > count else "") + visible(tuple(b"".join(map(piece_bytes, tokens[-count:]))))


def table(*headings: str) -> Table:
    """Make a table whose cells fold and are never cut. A heading that starts with > aligns right."""
    made = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        made.add_column(heading.removeprefix(">"), justify="right" if heading[:1] == ">" else "left", overflow="fold")
    return made


def title(text: str) -> Text:
    return Text(text, "bold")


@dataclass(frozen=True)
class _Verbatim:
    """Renders without markup, even on a user's own console, so that brackets in a model's text stay."""

    inner: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from console.render(self.inner, options.update(markup=False, highlight=False))


def stack(*parts: RenderableType | None) -> Group | None:
    """Group the parts that are not None, or return None if there are none."""
    given = [part for part in parts if part is not None]
    return Group(*given) if given else None


def sections(*parts: RenderableType | None) -> RenderableType:
    """Join the parts that are not None with blank lines."""
    return _Verbatim(Group(*[line for part in parts if part is not None for line in ("", part)][1:]))


def _whole_characters(tokens: Rated) -> Iterator[tuple[str, float | None]]:
    """Join tokens that share a character, multiplying their probabilities."""
    utf8 = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")
    text, shares = "", list[float]()
    for n, (token, probability) in enumerate(tokens, 1):
        text += utf8.decode(piece_bytes(token), final=n == len(tokens))
        shares += [] if probability is None else [probability]
        if not utf8.getstate()[0]:
            yield text, math.prod(shares) if shares else None
            text, shares = "", []


def passage(tokens: Rated, marked_below: float = 0.0) -> Text:
    """Running text, each token on the colour of its probability."""
    pieces, made = list(_whole_characters(tokens)), Text(overflow="fold")
    texts = ["\n", *(text for text, _ in pieces), "\n"]
    for before, (text, probability), after in zip(texts, pieces, texts[2:], strict=False):
        shown = visible_passage(text, opens=before[-1:].isspace(), closes=after[:1].isspace())
        line = shown.removesuffix("\n")
        made.append(line, None if probability is None else band(probability))
        if probability is not None and probability < marked_below:
            made.append(f"⟨{percent(probability)}⟩")
        made.append(shown[len(line) :])
    made.remove_suffix("\n")
    return made


@dataclass(frozen=True)
class Coloured:
    """A passage with its key. Without colour, the low probabilities are written out instead."""

    tokens: Rated
    marks: bool = True  # False where a table beside it gives the numbers

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        in_colour = console.color_system is not None and not console.no_color
        yield passage(self.tokens, MARKED_BELOW if self.marks and not in_colour else 0.0)
        if in_colour:
            yield Text.assemble(("probability: ", "dim"), *((f" {name} ", style) for _, name, style in BANDS))
        elif self.marks and any(share is not None and share < MARKED_BELOW for _, share in self.tokens):
            yield Text(f"⟨ ⟩ follows each token with a probability under {MARKED_BELOW:.0%}.", "dim")
