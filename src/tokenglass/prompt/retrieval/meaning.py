"""How close texts are to a question in meaning: the cosine of their embeddings, against that of unrelated texts."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from tokenglass.base.forking import fork_safe_lock
from tokenglass.base.notices import announce
from tokenglass.runs.record import Closeness, Document, Identity

Vector = NDArray[np.float32]

# Unrelated texts have a cosine near 0 in one model and over 0.7 in another. These show where it lies.
UNRELATED = (
    "Basalt forms when lava cools quickly.",
    "The committee adjourned without a vote.",
    "A sonnet has fourteen lines.",
    "Tighten the bolts in a crosswise order.",
    "Freight rates fell in the second quarter.",
    "The goalkeeper was sent off before half time.",
    "Ferns reproduce by spores.",
    "I never learned to juggle.",
)
DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # the names that sentence-transformers looks for, in its order
REMEMBERED_BYTES = 256 << 20  # of vectors and their texts
ANNOUNCED_FROM = 200  # texts; so many take seconds
MOST_UNSENT = 20  # of the passages, and of the notes, that were left out: a record has the scores of the best


class Embeds(Protocol):
    """What retrieval needs of an embedder."""

    identity: Identity
    context: int
    prompts: dict[str, str]

    def count(self, texts: Sequence[str], prompt_name: str | None = None) -> list[int]: ...

    def embed(self, inputs: Sequence[str], *, prompt_name: str | None = None) -> Iterable[Vector]: ...


def _halves(text: str) -> tuple[str, str]:
    """Cut a text near its middle: after a line, a sentence or a word if one ends there."""
    low, high = len(text) // 3, 2 * len(text) // 3
    cut = next((found for mark in ("\n", ". ", " ") if (found := text.rfind(mark, low, high) + 1)), len(text) // 2)
    return text[:cut], text[cut:]


def _dots(rows: NDArray[np.floating], other: NDArray[np.floating]) -> NDArray[np.float64]:
    """Each sum is taken in order. `@` would choose its order by the CPU."""
    return np.asarray(np.cumsum(np.multiply(rows, other, dtype=np.float64), axis=1)[:, -1])


def _cosines(rows: NDArray[np.float32], question: Vector) -> NDArray[np.float64]:
    lengths = np.sqrt(_dots(rows, rows) * _dots(question[None], question))
    return np.asarray(_dots(rows, question) / np.maximum(lengths, 1e-24))


class Ranker:
    """Scores texts by meaning. It remembers their vectors, so a conversation embeds each passage once."""

    def __init__(self, embedder: Embeds) -> None:
        self.embedder, self._lock = embedder, fork_safe_lock()
        self._known = LRUCache[tuple[str | None, str], list[Vector]](REMEMBERED_BYTES, self._size)
        self._query = "query" if "query" in embedder.prompts else None
        self._document = next((name for name in DOCUMENT_PROMPTS if name in embedder.prompts), None)

    @staticmethod
    def _size(vectors: list[Vector]) -> int:
        return sum(vector.nbytes + 1000 for vector in vectors)

    def closeness(self, source: str, items: Sequence[Document], questions: Sequence[str]) -> list[Closeness]:
        """Score each item against the question that it is closest to. One in several pieces counts as its best."""
        own = self._vectors([item.text for item in items], self._document)
        rows = np.stack([vector for vectors in own for vector in vectors])
        owners = [n for n, vectors in enumerate(own) for _ in vectors]
        unrelated = np.stack([vectors[0] for vectors in self._vectors(UNRELATED, self._document)])
        best = [(-np.inf, 0.0)] * len(items)
        for question in (vector for vectors in self._vectors(questions, self._query) for vector in vectors):
            baseline, cosines = np.cumsum(_cosines(unrelated, question))[-1] / len(unrelated), _cosines(rows, question)
            scores = (cosines - baseline) / max(1 - baseline, 1e-6)
            for n, pair in zip(owners, zip(scores.tolist(), cosines.tolist(), strict=True), strict=True):
                best[n] = max(best[n], pair)
        return [
            Closeness(source, item.name, round(cosine, 6), round(max(0.0, score), 6))
            for item, (score, cosine) in zip(items, best, strict=True)
        ]

    def _pieces(self, text: str, prompt: str | None) -> list[str]:
        """Split a text until each piece fits the embedder, so that none of it goes unread."""
        if len(text) < 2 or self.embedder.count([text], prompt)[0] <= self.embedder.context:
            return [text]
        return [piece for half in _halves(text) for piece in self._pieces(half, prompt)]

    def _vectors(self, texts: Sequence[str], prompt: str | None) -> list[list[Vector]]:
        with self._lock:
            found = {text: self._known.get((prompt, text), []) for text in texts}
            new = {text: self._pieces(text or ".", prompt) for text, vectors in found.items() if not vectors}
            if len(new) >= ANNOUNCED_FROM:
                announce(f"Embedding {len(new):,} texts with {self.embedder.identity.name}.")
            vectors = iter(self.embedder.embed([piece for own in new.values() for piece in own], prompt_name=prompt))
            for text, pieces in new.items():
                found[text] = self._known[prompt, text] = [next(vectors) for _ in pieces]
        return [found[text] for text in texts]


def matching(judged: Sequence[Closeness], least: float = 0.0) -> dict[int, float]:
    """Map the index of each one that scores over `least` to its score, best first."""
    return {n: one.score for n, one in sorted(enumerate(judged), key=lambda pair: -pair[1].score) if one.score > least}


def for_the_record(judged: Sequence[Closeness], reasons: Sequence[str | None]) -> tuple[Closeness, ...]:
    """Keep those that were sent, having no reason against them, and the best of the others. The best come first."""
    order = sorted(range(len(judged)), key=lambda n: (-judged[n].score, -judged[n].cosine))
    unsent = [n for n in order if reasons[n]][:MOST_UNSENT]
    return tuple(judged[n] for n in order if not reasons[n] or n in unsent)
