"""Replies of the Responses, Messages and Ollama APIs, turned into the chunks of a chat completion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tokenglass.remote.endpoint import MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES

Data = dict[str, Any]


@dataclass
class ApiReader:
    """Reads one reply. This one is for OpenAI's two completions, which need no change.

    A reader takes the API's form for granted, and whoever calls it catches what a reply of another form raises.
    """

    api: ClassVar = "OpenAI's"
    in_lines: ClassVar = False  # a stream is lines of JSON, and not server-sent events
    finish_reasons: ClassVar[Mapping[str, str]] = {}  # what a chat completion calls them
    done: bool = False  # the reply has said that this is all
    restates: bool = False  # the last event held the whole answer again

    def chunks(self, event: Any) -> Iterator[Any]:
        """Convert an event of a stream, or a whole reply."""
        yield event


def _said(logprobs: Any = None, finish: str | None = None, **delta: Any) -> Data:
    return {"choices": [{"delta": delta, "logprobs": {"content": logprobs or None}, "finish_reason": finish}]}


def _called(index: int, call_id: str | None = None, **function: Any) -> Data:
    return _said(tool_calls=[{"index": index, "id": call_id, "function": function}])


def _usage(prompt: int | None, cached: int | None, written: int | None) -> Data:
    counts = {"prompt_tokens": prompt, "completion_tokens": written, "prompt_tokens_details": {"cached_tokens": cached}}
    return {"usage": counts}


class ResponsesReader(ApiReader):
    api = "the Responses API's"
    finish_reasons: ClassVar = {"completed": "stop", "max_output_tokens": "length", "failed": "error"}

    def chunks(self, event: Data) -> Iterator[Data]:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                yield _said(event.get("logprobs"), content=event["delta"])
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                yield _said(reasoning=event["delta"])
            case "output_item.added" if event["item"]["type"] == "function_call":
                yield _called(event.get("output_index", 0), event["item"].get("call_id"), name=event["item"]["name"])
            case "function_call_arguments.delta":
                yield _called(event.get("output_index", 0), arguments=event["delta"])
            case "error":
                yield {"error": event.get("error") or event}
            case "completed" | "incomplete" | "failed":
                yield from self._whole(event["response"])
            case "":
                yield from self._whole(event)

    def _whole(self, response: Data) -> Iterator[Data]:
        self.done, self.restates = True, bool(response.get("output"))
        for index, item in enumerate(response.get("output") or ()):
            if item["type"] == "function_call":
                yield _called(index, item.get("call_id"), name=item["name"], arguments=item["arguments"])
            elif item["type"] == "reasoning":
                yield from (_said(reasoning=part["text"]) for part in item.get("content") or item.get("summary") or ())
            elif item["type"] == "message":
                for part in item["content"]:
                    yield _said(part.get("logprobs"), content=part.get("text") or part.get("refusal"))
        if "output" in response or "status" in response:
            yield _said(finish=(response.get("incomplete_details") or {}).get("reason") or response.get("status"))
        if usage := response.get("usage"):
            cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
            yield _usage(usage.get("input_tokens"), cached, usage.get("output_tokens"))
        yield {name: response.get(name) for name in ("id", "model", "error")}


@dataclass
class MessagesReader(ApiReader):
    api = "Anthropic's"
    finish_reasons: ClassVar = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
    _counts: Data = field(default_factory=dict)
    _calls: dict[int, Any] = field(default_factory=dict)  # each one's input as it began; None once a delta has more

    def chunks(self, event: Data) -> Iterator[Data]:
        index = event.get("index", 0)
        match event.get("type"):
            case "message" | "message_start":
                message = event.get("message", event)
                for index, block in enumerate(message.get("content") or ()):
                    yield from (*self._opened(index, block), *self._closed(index))
                about = {"id": message.get("id"), "model": message["model"]}
                yield _said(finish=message.get("stop_reason")) | self._counted(message) | about
            case "content_block_start":
                yield from self._opened(index, event["content_block"])
            case "content_block_delta":
                yield _said(content=event["delta"].get("text"), reasoning=event["delta"].get("thinking"))
                if index in self._calls and (arguments := event["delta"].get("partial_json")):
                    self._calls[index] = None
                    yield _called(index, arguments=arguments)
            case "content_block_stop":
                yield from self._closed(index)
            case "message_delta":
                yield _said(finish=event["delta"].get("stop_reason")) | self._counted(event)
            case "message_stop":
                self.done = True
            case "error":
                yield {"error": event["error"]}

    def _opened(self, index: int, block: Data) -> Iterator[Data]:
        yield _said(content=block.get("text"), reasoning=block.get("thinking"))
        if block["type"] == "tool_use":
            self._calls[index] = block.get("input") or {}
            yield _called(index, block["id"], name=block["name"])

    def _closed(self, index: int) -> Iterator[Data]:
        if (given := self._calls.pop(index, None)) is not None:
            yield _called(index, arguments=given)

    def _counted(self, holder: Data) -> Data:
        """`input_tokens` leaves out those that were read from the cache or written to it."""
        self._counts |= {name: count for name, count in (holder.get("usage") or {}).items() if count is not None}
        sent = [self._counts.get(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_")]
        return _usage(None if sent[0] is None else sum(filter(None, sent)), sent[1], self._counts.get("output_tokens"))


@dataclass
class OllamaReader(ApiReader):
    api = "Ollama's"
    in_lines = True
    _calls: int = 0

    def chunks(self, event: Data) -> Iterator[Data]:
        yield {"model": event.get("model"), "error": event.get("error")}
        if "done" not in event:
            return
        said, self.done = event.get("message") or event, event["done"] is True
        text = said.get("content") or said.get("response")
        yield _said(event.get("logprobs"), event.get("done_reason"), content=text, reasoning=said.get("thinking"))
        for call in said.get("tool_calls") or ():
            function = call["function"]
            yield _called(self._calls, call.get("id"), name=function["name"], arguments=function.get("arguments") or {})
            self._calls += 1
        if self.done:
            yield _usage(event.get("prompt_eval_count"), None, event.get("eval_count"))


READERS: Mapping[str, type[ApiReader]] = {
    RESPONSES: ResponsesReader,
    MESSAGES: MessagesReader,
    OLLAMA_CHAT: OllamaReader,
    OLLAMA_GENERATE: OllamaReader,
}
