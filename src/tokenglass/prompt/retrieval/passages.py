"""Which documents are sent: all of them if they fit, or else the passages that best match the question."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from tokenglass.base.wording import some_of
from tokenglass.prompt.layout import as_sent
from tokenglass.prompt.retrieval.bm25 import matches
from tokenglass.prompt.retrieval.chunking import split_passages, stretch_name
from tokenglass.prompt.retrieval.meaning import Ranker, for_the_record, matching
from tokenglass.runs.record import Closeness, Document, Withheld

Count = Callable[[str], int]  # the tokens in a text

SHORTEST, LONGEST = 40, 1000  # bounds on a passage's size, in characters
WEAK = 0.2  # of the best score; weaker passages cost time and distract a model, so room alone does not earn them
TRIES = 20  # passages that are found too long for what room is left, before it counts as full
BLOCK = 32  # passages; a left-out stretch has no more, so that its reason stays close to theirs

NO_MATCH, WEAK_MATCH = "it does not match the question", "other passages match the question better"
NO_ROOM = "there was no room for it"


@dataclass(frozen=True)
class Selection:
    sent: tuple[Document, ...] = ()
    left_out: tuple[Withheld, ...] = ()
    scores: tuple[Closeness, ...] = ()  # if the choice was by meaning


def fits(text: str, room: int, count: Count) -> bool:
    """Whether a text has at most `room` tokens. Megabytes are not counted to the end."""
    length = 8 * max(room, 1)
    while count(text[:length]) <= room:
        if length >= len(text):
            return True
        length *= 2
    return False


def _size(text: str, room: int, count: Count) -> int:
    """A passage length at which three fit, in any script."""
    sample = text[:: 1 + len(text) // 2000] if not text.isascii() else ""
    per_token = min(len(piece) / max(1, count(piece)) for piece in (text[:2000], sample) if piece)
    return max(SHORTEST, min(LONGEST, int(room / 3 * per_token)))


def _reasons(passages: Sequence[Document], scores: dict[int, float], room: int, count: Count) -> list[str | None]:
    """Why each passage is left out, or None. If nothing matches, as with "Sum this up", the first ones are sent."""
    reasons: list[str | None] = [NO_MATCH if scores else NO_ROOM] * len(passages)
    best, misses = max(scores.values(), default=0.0), 0
    for n in scores or range(len(passages)):
        if scores and scores[n] < WEAK * best:
            reasons[n] = WEAK_MATCH
        elif misses < (TRIES if scores else 1) and (tokens := count(as_sent([passages[n]]))) <= room:
            reasons[n], room = None, room - tokens
        else:
            reasons[n], misses = NO_ROOM, misses + 1
    return reasons


def _left_out(document: Document, judged: Sequence[tuple[Document, str | None]]) -> Iterator[Withheld]:
    """Record left-out neighbours as one stretch, with the reason of the one closest to being sent."""
    for start in range(0, len(judged), BLOCK):
        for is_left_out, group in groupby(judged[start : start + BLOCK], lambda pair: pair[1] is not None):
            if is_left_out:
                passages, reasons = zip(*group, strict=True)
                reason = next(reason for reason in (NO_ROOM, WEAK_MATCH, NO_MATCH) if reason in reasons)
                text = "".join(passage.text for passage in passages)
                yield Withheld("document", stretch_name(document, passages), text, reason, within=passages[0].within)


def choose_documents(
    documents: Sequence[Document], question: str, room: int, count: Count, ranker: Ranker | None = None
) -> Selection:
    """Select what fits in `room` tokens, headings included, in the files' order. Without a `ranker`, words decide."""
    whole = as_sent(documents)
    if not documents or fits(whole, room, count):
        return Selection(tuple(documents))
    size = _size(whole, room, count)
    cuts = [list(split_passages(document, size)) for document in documents]
    passages = [passage for own in cuts for passage in own]
    titled = [Document(p.name, f"{d.name} {p.text}") for d, own in zip(documents, cuts, strict=True) for p in own]
    closeness = ranker.closeness("document", titled, [question]) if ranker else []
    scores = matching(closeness) if ranker else matches((passage.text for passage in titled), question)
    verdicts = _reasons(passages, scores, room, count)
    reasons, sent, left_out = iter(verdicts), [], list[Withheld]()
    for document, own in zip(documents, cuts, strict=True):
        judged = [(passage, next(reasons)) for passage in own]
        sent += [passage for passage, reason in judged if reason is None]
        left_out += _left_out(document, judged)
    return Selection(tuple(sent), tuple(left_out), for_the_record(closeness, verdicts))


def describe(selection: Selection) -> str | None:
    """A notice for the user, if any of the documents is left out."""
    if not selection.left_out:
        return None
    if not selection.sent:
        return "There is no room for any passage of the documents, so all are left out."
    sent, left = (sum(len(item.text) for item in items) for items in (selection.sent, selection.left_out))
    listed = some_of([document.name for document in selection.sent], 4)
    return (
        f"The documents do not fit whole. Sent: {listed}. "
        f"Left out: the other {left:,} of their {sent + left:,} characters."
    )
