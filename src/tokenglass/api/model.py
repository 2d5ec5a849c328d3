"""A loaded model."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from numbers import Integral
from typing import Any, Literal, overload

import numpy as np

from tokenglass.api.prepared import PreparedRequest, grammar_for
from tokenglass.api.requests import Messages, Schema, chat_request, raw_request
from tokenglass.api.stream import Stream
from tokenglass.base.errors import ContextLengthError, InputError, TokenglassError
from tokenglass.base.notices import announce
from tokenglass.checkpoints.folder import Language
from tokenglass.engine.generation import Generation
from tokenglass.engine.loop import Engine
from tokenglass.engine.task import ReadTask
from tokenglass.models.network import Logits
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.overlong import refuse_overlong
from tokenglass.prompt.replies import reply_of
from tokenglass.runs.record import Document, Identity, Numerics, Request, Reuse, Run, Timing, Usage, Withheld, digest_of
from tokenglass.runs.versions import stamped
from tokenglass.sampling.sampler import StageTrace
from tokenglass.sampling.settings import Settings, resolve

MOST_REMEMBERED = 1000  # notices; some quote the request, and a server meets ever new ones


class Model:
    def __init__(
        self,
        engine: Engine,
        language: Language,
        identity: Identity,
        numerics: Numerics,
        defaults: Mapping[str, Mapping[str, Any]],
        notices: Sequence[str] = (),
    ) -> None:
        """`defaults` holds layers of settings by source, the weakest leading."""
        self.engine, self.language, self.identity, self.numerics = engine, language, identity, numerics
        self.tokenizer = language.tokenizer
        self.token_ids = np.array(sorted(self.tokenizer.ids), np.intp)
        self.token_ids = self.token_ids[self.token_ids < engine.network.vocabulary]
        self._defaults, self._notices = defaults, tuple(notices)
        self.on_run: Callable[[Run], object] | None = None  # hears of each run as it ends
        self._announced: set[str] = set()
        self.context = self.resolve({})[0].context

    def __repr__(self) -> str:
        return f"<Model {self.identity.name}, context {self.context:,}>"

    @overload
    def chat(self, prompt: Messages, *, stream: Literal[False] = False, **options: Any) -> Run: ...
    @overload
    def chat(self, prompt: Messages, *, stream: Literal[True], **options: Any) -> Stream: ...
    def chat(
        self,
        prompt: Messages,
        *,
        stream: bool = False,
        system: str | None = None,
        documents: Sequence[Document] = (),
        template_variables: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = (),
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        schema: Schema | None = None,
        prefill: bool | str = False,
        notes: Sequence[Document] = (),
        left_out: Sequence[Withheld] = (),
        **settings: Any,
    ) -> Run | Stream:
        """Answer a question, or a list of messages, through the model's chat template.

        `tools` and `tool_choice` are in OpenAI's form, and `run.reply` holds the calls. `schema` holds the answer to a
        JSON schema. `prefill` is the answer's opening, or True if the last message is that.
        """
        request = chat_request(
            self.language,
            prompt,
            system,
            documents,
            template_variables,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            schema=schema,
            prefill=prefill,
            notes=notes,
            left_out=left_out,
        )
        return self._answer(request, settings, stream)

    @overload
    def complete(self, prompt: str | Iterable[int], *, stream: Literal[False] = False, **options: Any) -> Run: ...
    @overload
    def complete(self, prompt: str | Iterable[int], *, stream: Literal[True], **options: Any) -> Stream: ...
    def complete(
        self,
        prompt: str | Iterable[int],
        *,
        stream: bool = False,
        documents: Sequence[Document] = (),
        schema: Schema | None = None,
        **settings: Any,
    ) -> Run | Stream:
        """Continue a text, or a list of ids, as it is. Control tokens spelled in the text count as control tokens."""
        return self._answer(raw_request(prompt, documents, schema=schema), settings, stream)

    def logits(self, ids: Sequence[int], start: int = 0) -> Logits:
        """[len(ids) - start, vocabulary]: row n scores the token that follows ids[start + n]."""
        rows: list[Logits] = []
        self.read(ids, start, lambda _, row: rows.append(row.copy()))
        return np.stack(rows)

    def read(self, ids: Iterable[int], start: int, reader: Callable[[int, Logits], None]) -> None:
        """`logits` one row at a time, for long texts. `reader(position, row)` must copy what it keeps."""
        ids = raw_request(ids).ids or ()
        if not ids:
            raise InputError("Logits need a list of one or more token ids. Give some, such as run.prompt.ids.")
        self._check_prompt(ids, self.context)
        if not isinstance(start, Integral) or not 0 <= start < len(ids):
            raise InputError(f"start cannot be {start}. Give a position from 0 to {len(ids) - 1}.")
        task = ReadTask(ids, start, reader)
        try:
            self.engine.submit(task)
            self.engine.advance(task)
        finally:
            self.engine.cancel(task)
        if task.stop_reason == "error":
            raise TokenglassError(task.stop_detail)

    def _answer(self, request: Request, settings: Mapping[str, Any], stream: bool) -> Run | Stream:
        answer = self.start(self.prepare(request, settings))
        return answer if stream else answer.run

    def resolve(self, given: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
        """The settings in effect, and the source of each."""
        settings, sources = resolve({**self._defaults, "request": given})
        if settings.context > (most := self.engine.network.context):
            raise InputError(f"context cannot be {settings.context:,}: this model has {most:,} positions. Give fewer.")
        self._check_ids(settings.logit_bias, "logit_bias")
        self._check_ids(settings.stop_ids, "stop_ids")
        return settings, sources

    def prepare(self, request: Request, given: Mapping[str, Any], *, quiet: bool = False) -> PreparedRequest:
        """`quiet` keeps notices to the record."""
        settings, sources = self.resolve(given)
        self._check_ids(request.ids or (), "the prompt")
        refuse_overlong(request, self.tokenizer, settings.context)
        assembled = assemble(request, self.tokenizer)
        self._check_prompt(assembled.prompt.ids, settings.context)
        grammar = grammar_for(request, assembled, self.tokenizer, self.engine.network.vocabulary)
        notices = (*self._notices, *assembled.notices, *(grammar.notices if grammar else ()))
        if len(self._announced) > MOST_REMEMBERED:
            self._announced.clear()
        for notice in () if quiet else notices:
            if notice not in self._announced:  # once is enough on the terminal; each record keeps its own
                self._announced.add(notice)
                announce(notice)
        return PreparedRequest(request, assembled.prompt, settings, sources, notices, assembled.expected, grammar)

    def start(
        self,
        order: PreparedRequest,
        *,
        choice: int = 0,
        parent: str | None = None,
        forced: Mapping[int, int] | None = None,
        draft: Sequence[int] = (),
        on_funnel: Callable[[StageTrace], object] | None = None,
    ) -> Stream:
        """Hand an order to the engine. `Generation` explains `forced`, `draft` and `on_funnel`."""
        self._check_ids([*(forced or {}).values(), *draft], "the tokens given")
        prompt, started = order.prompt, datetime.now(UTC).isoformat(timespec="milliseconds")
        run_id = secrets.token_hex(6)
        generation = Generation(
            prompt.ids,
            order.settings,
            self.tokenizer,
            self.token_ids,
            choice=choice,
            forced=forced,
            draft=draft,
            mask=order.mask(),
            on_trace=on_funnel,
        )

        def record() -> Run:
            g, reader = generation, order.reader(choice)
            text = "".join(g.pieces)
            run = Run(
                id=run_id,
                choice=choice,
                parent=parent,
                numerics=self.numerics,
                model=self.identity,
                request=order.request,
                settings=order.settings,
                setting_sources=order.setting_sources,
                prompt=prompt,
                steps=tuple(g.steps),
                text=text,
                reply=reply_of([*reader.push(text), *reader.finish()], text),
                overruled=tuple(g.overruled),
                stop_reason=g.stop_reason or "cancelled",
                stop_detail=g.stop_detail,
                notices=(*order.notices, *(g.mask.notices if g.mask else ())),
                digest=digest_of(prompt.ids, g.steps),
                usage=Usage(len(prompt.ids), g.cached, len(g.steps)),
                reuse=Reuse(g.match_ended, prompt.part_at(g.cached), g.recomputed) if g.match_ended else None,
                timing=Timing(started, round(g.opened - g.began, 6), round(g.ended - g.opened, 6)),
            )
            run = stamped(run)
            if self.on_run:
                self.on_run(run)
            return run

        return Stream(run_id, self.engine, generation, record)

    def _check_ids(self, ids: Iterable[int], where: str) -> None:
        width = self.engine.network.vocabulary
        for token in ids:
            if not 0 <= token < width:
                raise InputError(f"The id {token} in {where} is out of range. This model has ids 0 to {width - 1}.")

    def _check_prompt(self, ids: Sequence[int], context: int) -> None:
        if not ids:
            raise InputError("The prompt is empty, and a model needs one token to go on from. Give some text.")
        if len(ids) > context:
            remedy = "Shorten it" + (", or raise the context." if context < self.engine.network.context else ".")
            raise ContextLengthError(f"The prompt has {len(ids):,} tokens and the context holds {context:,}. {remedy}")
        self._check_ids(ids, "the prompt")
