"""A response as a stream of events. A whole one is the last of those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from tokenglass.server.dialects.responses.items import Data, begun, ending, item_id, item_of, last_status, part_of
from tokenglass.server.dialects.responses.requests import ResponsesBody
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.events import Blocks, ReplyBlock, Update
from tokenglass.server.generation.logprobs import TokenLogprob, entries
from tokenglass.server.generation.plan import Answers, Writer, event

Event = tuple[str, Data]
_GROWING = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


class ResponseWriter(Writer):
    def __init__(self, body: ResponsesBody, answers: Answers) -> None:
        super().__init__(answers)
        self._response = begun(answers.run_id, self.served.name, answers.created, answers.plan.prompts[0])
        self._response |= body.model_dump(include={"previous_response_id", "truncation"})
        if body.text and body.text.format:
            self._response["text"] = {"format": body.text.format.model_dump(by_alias=True, exclude_unset=True)}
        self._blocks, self._numbers, self._item = Blocks(), count(), ""
        self._unplaced: list[TokenLogprob] = []  # tokens whose text the reader still holds
        self._logprobs: list[TokenLogprob] = []  # of the open item

    def whole(self, updates: Sequence[Sequence[Update]]) -> Data:
        for _ in (found for update in updates[0] for found in self._events(update)):
            pass
        return self._snapshot()

    def start(self) -> list[bytes]:
        return [self._frame(f"response.{name}", {"response": self._snapshot()}) for name in ("created", "in_progress")]

    def update(self, update: Update) -> Iterator[bytes]:
        return (self._frame(f"response.{name}", data) for name, data in self._events(update))

    def end(self) -> list[bytes]:
        return [self._frame(f"response.{self._response['status']}", {"response": self._snapshot()})]

    def fail(self, error: ApiError) -> list[bytes]:
        """Send both forms of an error. The official client raises at the first, and others wait for the second."""
        told = error.to_data()["error"]
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        self._response |= {"status": "failed", "error": {"code": code, "message": told["message"]}}
        return [self._frame("error", told | {"error": told}), *self.end()]

    def _snapshot(self) -> Data:
        return self._response | {"tokenglass": self.answers.remarks()}

    def _frame(self, name: str, data: Data) -> bytes:
        return event({**data, "type": name, "sequence_number": next(self._numbers)}, name)

    def _events(self, update: Update) -> Iterator[Event]:
        self._unplaced += entries(update.tokens, self.served.model.tokenizer)
        events = list(self._blocks.events(update.deltas, last=update.run is not None))
        for n, (what, block, text) in enumerate(events, 1):
            if what == "open":
                yield from self._opened(block)
            elif what == "more":
                yield self._grown(block, text)
            else:
                yield from self._closed(
                    block, last_status(update.run) if update.run and n == len(events) else "completed"
                )
        if update.run:
            self._response |= ending(update.run)

    def _place(self, block: ReplyBlock) -> dict[str, Any]:
        place = {"item_id": self._item, "output_index": block.index}
        return place if block.kind == "call" else place | {"content_index": 0}

    def _opened(self, block: ReplyBlock) -> Iterator[Event]:
        self._item, self._logprobs = item_id(self.answers.run_id, block, self._blocks.blocks), []
        empty = replace(block, pieces=[])
        yield "output_item.added", {"output_index": block.index, "item": item_of(self._item, empty, "in_progress")}
        if block.kind != "call":
            yield "content_part.added", self._place(block) | {"part": part_of(empty)}

    def _grown(self, block: ReplyBlock, text: str) -> Event:
        tokens, self._unplaced = self._unplaced, []
        if block.kind != "text":
            return f"{_GROWING[block.kind]}.delta", self._place(block) | {"delta": text}
        while block.index and not self._logprobs and sum(len(t["bytes"]) for t in tokens[1:]) >= len(text.encode()):
            del tokens[0]  # it wrote the marker that ended the item before
        self._logprobs += tokens
        return "output_text.delta", self._place(block) | {"delta": text, "logprobs": tokens}

    def _closed(self, block: ReplyBlock, status: str) -> Iterator[Event]:
        whole: Data = {"name": block.name, "arguments": block.text} if block.kind == "call" else {"text": block.text}
        whole |= {"logprobs": self._logprobs} if block.kind == "text" else {}
        yield f"{_GROWING[block.kind]}.done", self._place(block) | whole
        if block.kind != "call":
            yield "content_part.done", self._place(block) | {"part": part_of(block, self._logprobs)}
        self._response["output"].append(item := item_of(self._item, block, status, self._logprobs))
        yield "output_item.done", {"output_index": block.index, "item": item}
