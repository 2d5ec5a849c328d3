"""One turn of a conversation: fit, answer, run any tools, and go round again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokenglass.api.fitting import Fitter
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import AnswerStream, LanguageModel
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.notices import announce
from tokenglass.chat.old_turns import OldTurns
from tokenglass.chat.saved import SavedConversation
from tokenglass.chat.toolbox import Approve, Toolbox
from tokenglass.prompt.fitting import pinned_prompt
from tokenglass.prompt.history import Past, Summary
from tokenglass.prompt.messages import Message, as_messages
from tokenglass.prompt.replies import reply_message
from tokenglass.runs.record import Request, Run, Withheld
from tokenglass.text.reply import Delta


@dataclass(frozen=True)
class Event:
    kind: str  # summary, reasoning, text, run, call or result
    text: str = ""
    run: Run | None = None  # of the kind run: one that has just ended


@dataclass
class TurnRunner:
    """A turn under way. However it ends, `messages` never holds a call without its result."""

    model: LanguageModel[Any]
    fitter: Fitter
    saved: SavedConversation
    old: OldTurns
    past: Past
    request: Request  # with the history after the past, and the question last
    settings: Mapping[str, Any]
    summary: Summary | None
    dropped: int
    choice: int
    messages: list[Message] = field(default_factory=list)  # those after the question
    runs: list[Run] = field(default_factory=list)
    answered: bool = False
    _stream: AnswerStream | None = None

    def events(self, toolbox: Toolbox | None, approve: Approve | None) -> Iterator[Event]:
        calls = toolbox.turn(approve) if toolbox else None
        while True:
            request = replace(self._so_far(), tool_choice=calls.tool_choice) if calls else self._so_far()
            before = self.summary
            prepared = self._fitted(request)
            if self.summary and self.summary != before:
                yield Event("summary", self.summary.text)
            yield from self._written(prepared)
            run = self.runs[-1]
            if run.exchange and run.reply and run.reply.reasoning:  # an endpoint's is not in the stream of text
                yield Event("reasoning", run.reply.reasoning)
            yield Event("run", run=run)
            for call in run.reply.tool_calls if run.reply else ():
                yield Event("call", f"{call.name}({call.arguments})")
            if not calls or not (results := calls.answer(run)):
                if run.reply and run.reply.tool_calls:  # no tool will answer them, so they stay the text that they are
                    self.messages[-1] = {"role": "assistant", "content": run.text}
                self.answered = True
                return
            self.messages[-1:] = as_messages([reply_message(run), *(result.message for result in results)])
            self._make_room(len(results))
            for message in self.messages[-len(results) :]:
                yield Event("result", message["content"])

    def _so_far(self) -> Request:
        return replace(self.request, messages=(*(self.request.messages or ()), *self.messages))

    def _fitted(self, request: Request) -> PreparedRequest:
        policy, reserve = self.saved.policy, self.saved.reserve
        prepared, fitted = self.fitter.prepare(request, self.settings, policy, reserve, self.summary, self.past)
        for notice in fitted.notices if fitted.dropped != self.dropped or len(fitted.notices) > 1 else ():
            announce(notice)
        self.dropped, self.summary = fitted.dropped, fitted.summary or self.summary
        return self.old.recorded_in(prepared, self.past)

    def _written(self, prepared: PreparedRequest) -> Iterator[Event]:
        """Stream an answer. It joins the messages without its calls, until they have results."""
        reader = prepared.reader(self.choice)
        with interrupts_deferred():
            self._stream = self.model.start(prepared, choice=self.choice)
        for piece in self._stream:
            yield from _shown(reader.push(piece))
        yield from _shown(reader.finish())
        self.end_answer()

    def end_answer(self) -> None:
        """Stop any answer that is under way, and keep it as far as it went."""
        with interrupts_deferred(once=True):
            stream, self._stream = self._stream, None
            if stream is not None:
                self.runs.append(run := stream.cancel())
                said = {key: value for key, value in reply_message(run).items() if key != "tool_calls"}
                self.messages += as_messages([said])

    def _make_room(self, results: int) -> None:
        """Replace each result that would overflow the window by itself with an error for the model."""
        tokenizer, limit = self.fitter.tokenizer, self.fitter.budget(self.settings, self.saved.reserve).limit
        places = range(len(self.messages) - results, len(self.messages))
        for place in sorted(places, key=lambda place: -len(self.messages[place]["content"])):
            if len(pinned_prompt(self._so_far(), tokenizer).ids) <= limit:
                return
            text = self.messages[place]["content"]
            reason = f"its {tokenizer.count([text])[0]:,} tokens do not fit the window"
            self.messages[place] = self.messages[place] | {"content": f"Error: the result is too long; {reason}."}
            withheld = Withheld("tool", f"tool result {place}", text, reason)
            self.request = replace(self.request, left_out=(*self.request.left_out, withheld))
            announce(f"A tool's result was left out: {reason}.")

    def worth_keeping(self) -> bool:
        """Whether the turn ended, or the model or a tool said something before it was cut off."""
        return self.answered or any(message["content"] for message in self.messages)

    def whole_messages(self) -> tuple[Message, ...]:
        """Return the turn's messages, ending with the assistant's, as many templates require."""
        closing = [{"role": "assistant", "content": ""}] if self.messages[-1]["role"] != "assistant" else []
        return ((self.request.messages or ())[-1], *self.messages, *closing)


def _shown(deltas: Sequence[Delta]) -> Iterator[Event]:
    for delta in deltas:
        if delta.content or delta.reasoning:
            yield Event("text", delta.content) if delta.content else Event("reasoning", delta.reasoning)
