"""Sharing the budget between notes, documents and history, for one question."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.fitting import pinned_prompt
from tokenglass.prompt.layout import as_sent, empty_notices
from tokenglass.prompt.retrieval.meaning import Ranker
from tokenglass.prompt.retrieval.passages import NO_ROOM, Count, Selection, choose_documents, describe
from tokenglass.prompt.summaries import LONGEST_TOKEN
from tokenglass.runs.record import Document, Request, Retrieval
from tokenglass.text.tokenizer import Tokenizer

MOST_FOR_PASSAGES = 2048  # tokens; passages change with each question, so the model reads them afresh every turn
RECENT_QUESTIONS = 3  # a note stays relevant for this many turns, so that a follow-up keeps it
SHORT_QUESTION = 5  # words; below that, as in "And for children?", the question before it helps to find passages

ChooseNotes = Callable[[Sequence[str], int, Count], Selection]  # is given questions, the room in tokens and a counter


def _for_a_turn(
    documents: Sequence[Document], question: str, free: int, spare: int, count: Count, ranker: Ranker | None
) -> Selection:
    if sum(len(document.text) for document in documents) <= LONGEST_TOKEN * free:
        whole = choose_documents(documents, question, max(0, free - spare), count)
        if not whole.left_out:
            return whole
    return choose_documents(documents, question, min(free // 2, MOST_FOR_PASSAGES), count, ranker)


def attach(
    request: Request,
    tokenizer: Tokenizer,
    limit: int,
    documents: Sequence[Document],
    choose_notes: ChooseNotes | None = None,
    *,
    turn: bool,
    ranker: Ranker | None = None,
) -> tuple[Request, list[str]]:
    """Add the notes and documents, or passages of them, that keep a prompt within `limit`. Also returns the notices.

    A single request gives its documents all the room. In a `turn` of a conversation, notes may take half of what the
    pinned parts leave, and up to a quarter of the limit is kept for the newest history or tool results. Whole documents
    then start the conversation, where the prefix cache keeps them; passages go with the question.
    """

    def count(text: str) -> int:
        return tokenizer.count([text])[0]

    def free(request: Request) -> int:
        return limit - len((pinned_prompt(request, tokenizer) if turn else assemble(request, tokenizer).prompt).ids)

    messages, quarter = request.messages or (), limit // 4
    asked = [message["content"] for message in messages if message["role"] == "user"] or [request.text or ""]
    question = " ".join(asked[-2:]) if turn and len(asked[-1].split()) < SHORT_QUESTION else asked[-1]
    history = "".join(message["content"] for message in messages[:-1] if message["role"] != "system")
    spare = quarter if request.tools else min(quarter, 2 * count(history[-LONGEST_TOKEN * quarter :]))
    room = max(0, free(request))
    while True:
        notes = choose_notes(asked[-RECENT_QUESTIONS:], room // 2, count) if choose_notes else Selection()
        left = max(0, room - sum(count(as_sent(notes=[note])) for note in notes.sent))
        if turn:
            chosen = _for_a_turn(documents, question, left, spare, count, ranker)
        else:
            chosen = choose_documents(documents, question, left, count, ranker)
        scores = (*notes.scores, *chosen.scores)
        fitted = replace(
            request,
            notes=(*request.notes, *notes.sent),
            documents=chosen.sent,
            documents_first=turn and bool(chosen.sent) and not chosen.left_out,
            left_out=(*request.left_out, *notes.left_out, *chosen.left_out),
            retrieval=Retrieval(ranker.embedder.identity, scores) if ranker and scores else None,
        )
        if not room or (over := -free(fitted)) <= 0:
            break
        room = max(0, room - max(over, room // 50))  # texts counted apart can take fewer tokens than they do joined
    notices = [f"Sent {note.name}: {note.text}" for note in notes.sent]
    notices += [f"Left out {note.name}: {NO_ROOM}." for note in notes.left_out if note.reason == NO_ROOM]
    notices += empty_notices(documents) if chosen.left_out else ()  # otherwise they are sent, and the run says so
    return fitted, [*notices, *filter(None, [describe(chosen)])]
