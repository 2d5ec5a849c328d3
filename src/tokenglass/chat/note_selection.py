"""Which notes are sent with a question, and why each of the others is not."""

from collections.abc import Collection, Sequence

from tokenglass.base.wording import local_time
from tokenglass.chat.notes import Note
from tokenglass.prompt.layout import as_sent
from tokenglass.prompt.retrieval.bm25 import matches
from tokenglass.prompt.retrieval.meaning import Ranker, for_the_record, matching
from tokenglass.prompt.retrieval.passages import NO_ROOM, Count, Selection
from tokenglass.runs.record import Document, Withheld

LEAST_SCORE = 0.2  # by meaning, where unrelated text has 0 and the question itself 1
NO_WORD, TOO_FAR = "it shares no word with the question", "it is not close to the question in meaning"


def choose_notes(
    notes: Sequence[Note],
    questions: str | Sequence[str],
    room: int | None = None,
    count: Count = len,
    withheld: Collection[int] = (),
    ranker: Ranker | None = None,
) -> Selection:
    """Fill `room` tokens with the notes that are always sent, then the best matches, the newer first."""
    reasons = {note.id: "it was withheld" for note in notes if note.id in withheld}
    for note in notes:
        if note.expires and note.expired:
            reasons[note.id] = f"it expired on {local_time(note.expires, '%Y-%m-%d')}"
    live = [note for note in reversed(notes) if note.id not in reasons]
    asked, texts = [questions] if isinstance(questions, str) else questions, [Document(n.name, n.text) for n in live]
    closeness = ranker.closeness("note", texts, asked) if ranker and live else []
    by_words = live and not ranker
    scores = matches((note.text for note in live), " ".join(asked)) if by_words else matching(closeness, LEAST_SCORE)
    for n, note in sorted(enumerate(live), key=lambda pair: (not pair[1].always, -scores.get(pair[0], 0))):
        if not note.always and n not in scores:
            reasons[note.id] = TOO_FAR if ranker else NO_WORD
        elif room is not None:
            if (tokens := count(as_sent(notes=[texts[n]]))) > room:
                reasons[note.id] = NO_ROOM
            else:
                room -= tokens
    return Selection(
        tuple(Document(note.name, note.text) for note in notes if note.id not in reasons),
        tuple(Withheld("note", note.name, note.text, reasons[note.id]) for note in notes if note.id in reasons),
        for_the_record(closeness, [reasons.get(note.id) for note in live]),
    )
