"""Sharing the budget between notes, documents and history, for one question."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tokenglass.chat.note_selection import choose_notes
from tokenglass.chat.notes import Note
from tokenglass.prompt.budget import Budget
from tokenglass.prompt.fitting import pinned_prompt
from tokenglass.prompt.layout import as_sent
from tokenglass.prompt.retrieval.passages import NO_ROOM, Count, Selection, choose_documents, describe
from tokenglass.prompt.summaries import LONGEST_TOKEN
from tokenglass.runs.record import Document, Request
from tokenglass.text.tokenizer import Tokenizer

MOST_FOR_PASSAGES = 2048  # tokens; passages change with each question, so the model reads them afresh every turn
RECENT_QUESTIONS = 3  # a note stays relevant for this many turns, so that a follow-up keeps it
SHORT_QUESTION = 5  # words; below that, as in "And for children?", the question before it helps to find passages


@dataclass(frozen=True)
class Attachments:
    notes: Selection
    documents: Selection

    def added_to(self, request: Request) -> Request:
        """Whole documents open the conversation, where the prefix cache keeps them. Passages go with the question."""
        return replace(
            request,
            notes=self.notes.sent,
            documents=self.documents.sent,
            documents_first=bool(self.documents.sent) and not self.documents.left_out,
            left_out=(*request.left_out, *self.notes.left_out, *self.documents.left_out),
        )

    @property
    def notices(self) -> list[str]:
        notices = [f"Sent {note.name}: {note.text}" for note in self.notes.sent]
        notices += [f"Left out {note.name}: {NO_ROOM}." for note in self.notes.left_out if note.reason == NO_ROOM]
        return [*notices, *filter(None, [describe(self.documents)])]


def _documents(documents: Sequence[Document], asked: Sequence[str], free: int, spare: int, count: Count) -> Selection:
    question = " ".join(asked[-2:]) if len(asked[-1].split()) < SHORT_QUESTION else asked[-1]
    if sum(len(document.text) for document in documents) <= LONGEST_TOKEN * free:
        whole = choose_documents(documents, question, max(0, free - spare), count)
        if not whole.left_out:
            return whole
    return choose_documents(documents, question, min(free // 2, MOST_FOR_PASSAGES), count)


def attach(
    request: Request,
    tokenizer: Tokenizer,
    budget: Budget,
    documents: Sequence[Document],
    notes: Sequence[Note],
    withheld: Collection[int] = (),
) -> Attachments:
    """Notes may take half of what the other pinned parts leave. Documents go whole if they fit beside the newest
    history or tool results, to which up to a quarter of the budget is promised."""

    def count(text: str) -> int:
        return tokenizer.count([text])[0]

    def free(request: Request) -> int:
        return budget.limit - len(pinned_prompt(request, tokenizer).ids)

    if not documents and not notes:
        return Attachments(Selection(), Selection())
    messages, quarter = request.messages or (), budget.limit // 4
    asked = [message["content"] for message in messages if message["role"] == "user"]
    history = "".join(message["content"] for message in messages[:-1] if message["role"] != "system")
    spare = quarter if request.tools else min(quarter, 2 * count(history[-LONGEST_TOKEN * quarter :]))
    room = max(0, free(request))
    while True:
        noted = choose_notes(notes, " ".join(asked[-RECENT_QUESTIONS:]), room // 2, count, withheld)
        left = max(0, room - sum(count(as_sent(notes=[note])) for note in noted.sent))
        chosen = Attachments(noted, _documents(documents, asked, left, spare, count) if documents else Selection())
        if not room or (over := -free(chosen.added_to(request))) <= 0:
            return chosen
        room = max(0, room - max(over, room // 50))  # texts counted apart can take fewer tokens than they do joined
