"""Conversations to examples. The ids are those that `chat` would send, and the loss is on the assistant's tokens."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenglass.api.requests import build_request
from tokenglass.base.errors import InputError
from tokenglass.base.prefix import common_length
from tokenglass.checkpoints.folder import Language
from tokenglass.prompt.assembly import assemble
from tokenglass.train.corpus import Chat, is_learned
from tokenglass.train.transformer.examples import Example


@dataclass(frozen=True)
class ChatFormat:
    language: Language
    end_ids: Collection[int]
    date: str  # what a template is told is now: fixed, so that a resumed training sees the same ids

    def _ids(self, chat: Chat, length: int, generation_prompt: bool) -> tuple[int, ...]:
        request = build_request(self.language, chat.messages[:length], tools=chat.tools)
        variables = request.variables | {"add_generation_prompt": generation_prompt}
        request = replace(request, variables=variables, date=self.date)
        return assemble(request, self.language.tokenizer).prompt.ids

    def _turns(self, chat: Chat) -> Iterator[tuple[tuple[int, ...], int]]:
        """Yield, for each answer, the ids up to its end token and where in them it starts."""
        for n in (n for n, message in enumerate(chat.messages) if is_learned(message)):
            asked, answered = self._ids(chat, n, True), self._ids(chat, n + 1, False)
            start = common_length(asked, answered)
            end = next((at + 1 for at in range(start, len(answered)) if answered[at] in self.end_ids), len(answered))
            if not 0 < start < end:
                raise InputError(f"The chat template gives message {n + 1} no tokens to learn. Give it some text.")
            yield answered[:end], start

    def examples(self, chat: Chat) -> list[Example]:
        """Return one example, or several if the template rewrites an answer once it is history."""
        rows: list[Example] = []
        try:
            for ids, start in self._turns(chat):
                learned = np.arange(1, len(ids)) >= start
                if rows and tuple(rows[-1].ids.tolist()) == ids[: len(rows[-1].ids)]:
                    earlier = rows.pop().learned
                    learned[: len(earlier)] |= earlier
                rows.append(Example(np.array(ids, np.int32), learned))
        except InputError as error:
            raise InputError(f"{chat.place}: {error}") from None
        return rows


def chat_examples(chats: Sequence[Chat], form: ChatFormat, context: int) -> list[Example]:
    rows = []
    for chat in chats:
        for row in form.examples(chat):
            if len(row.inputs) > context:
                raise InputError(
                    f"{chat.place} needs {len(row.inputs):,} positions and the context holds {context:,}. "
                    "Shorten it, or raise --context."
                )
            rows.append(row)
    return rows
