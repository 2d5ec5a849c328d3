"""What a request asks for."""

from collections.abc import Sequence

from tokenglass.api.prepared import PreparedRequest
from tokenglass.server.openai.choice import Formatter, LogprobOptions
from tokenglass.server.openai.requests import CompletionBody
from tokenglass.server.openai.translation import Translation


class ResponsePlan:
    def __init__(
        self,
        translation: Translation,
        prompts: Sequence[PreparedRequest],
        kind: str,  # the response's `object`
        formatter: type[Formatter],
        alternatives: int | None,
    ) -> None:
        body, self.ignored = translation.body, translation.ignored
        self.prompts, self.kind, self.formatter, self.n, self.stream = prompts, kind, formatter, body.n, body.stream
        self.echo = isinstance(body, CompletionBody) and body.echo
        self.include_usage = bool(body.stream and body.stream_options and body.stream_options.include_usage)
        post_sampler = body.logprobs_mode == "post_sampler"
        self.logprobs = None if alternatives is None else LogprobOptions(alternatives, post_sampler)
