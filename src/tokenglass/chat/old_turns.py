"""The turns that a long conversation has left far behind. Each is counted and hashed once, not at every later turn."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenglass.api.prepared import PreparedRequest
from tokenglass.chat.saved import SavedTurn
from tokenglass.prompt.assembly import hashed
from tokenglass.prompt.fitting import SUMMARISED, TRIMMED
from tokenglass.prompt.history import NO_PAST, PINNED, Past, Turn, joined_text, split_turns, withheld
from tokenglass.prompt.retrieval.attachments import RECENT_QUESTIONS
from tokenglass.runs.record import LeftOut, Withheld
from tokenglass.text.tokenizer import Tokenizer

MARGIN = 2  # A turn is past once those after it would fill the budget this many times, since sizes are estimates.


@dataclass(frozen=True)
class _Unsent:
    turns: int = 0
    texts: tuple[Withheld, ...] = ()
    hashes: tuple[LeftOut, ...] = ()


class OldTurns:
    """Follows a history that changes only at its end."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._saved: list[SavedTurn] = []
        self._totals = [NO_PAST]  # of the first 0, 1, 2... turns
        self._unsent: dict[str, _Unsent] = {}  # by reason: the latest past, as a run records it

    def past(self, turns: Sequence[SavedTurn], limit: int, most: int) -> Past:
        """Return the oldest turns, `most` at most, that no prompt of `limit` tokens can reach back to."""
        if not most:
            return NO_PAST
        while (n := len(self._saved)) and (n > len(turns) or self._saved[-1] is not turns[n - 1]):
            del self._saved[-1], self._totals[n:]
        self._unsent = {reason: unsent for reason, unsent in self._unsent.items() if unsent.turns <= n}
        del self._totals[n + 1 :]  # Ctrl-C may have come between the two appends below
        for turn in turns[n:]:
            if len(split_turns(turn.messages)) != 1 or any(m["role"] in PINNED for m in turn.messages):
                break  # a file that was edited by hand; what `fit` would group otherwise is left to it
            total, (tokens,) = self._totals[-1], self._tokenizer.count([joined_text(Turn(0, 0, turn.messages))])
            self._totals.append(Past(total.turns + 1, total.messages + len(turn.messages), total.tokens + tokens))
            self._saved.append(turn)
        reach = bisect_left(self._totals, self._totals[-1].tokens - MARGIN * limit, key=lambda past: past.tokens)
        return self._totals[max(0, min(reach - 1, most, len(turns) - RECENT_QUESTIONS))]

    def recorded_in(self, prepared: PreparedRequest, past: Past) -> PreparedRequest:
        """Add the past to what a fitted request says was left out."""
        request, prompt = prepared.request, prepared.prompt
        reason = SUMMARISED if request.summaries else TRIMMED
        if (known := self._unsent.get(reason, _Unsent())).turns > past.turns:
            known = _Unsent()
        turns = (Turn(n + 1, 0, self._saved[n].messages) for n in range(known.turns, past.turns))
        more = tuple(withheld(turns, reason))
        self._unsent[reason] = unsent = _Unsent(past.turns, known.texts + more, known.hashes + hashed(more))
        return replace(
            prepared,
            request=replace(request, left_out=unsent.texts + request.left_out),
            prompt=replace(prompt, left_out=unsent.hashes + prompt.left_out),
        )
