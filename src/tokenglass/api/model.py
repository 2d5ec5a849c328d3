"""A loaded model."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from tokenglass.api.embedder import Embedder, Embeddings, Inputs
from tokenglass.api.embedder_plan import no_pooling
from tokenglass.api.prepared import PreparedRequest, grammar_for, likely_branches
from tokenglass.api.protocol import LanguageModel
from tokenglass.api.requests import as_ids
from tokenglass.api.site_edits import site_edits
from tokenglass.api.stream import Stream
from tokenglass.base.errors import ContextLengthError, InputError, ModelError
from tokenglass.base.notices import announce
from tokenglass.checkpoints.folder import Language
from tokenglass.engine import sequence
from tokenglass.engine.generation import Generation
from tokenglass.engine.loop import Engine
from tokenglass.engine.sequence import check_ids
from tokenglass.kernels.library import ieee_arithmetic
from tokenglass.kernels.sites import SiteEdit
from tokenglass.models.network import Logits
from tokenglass.models.transformer import Transformer
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.overlong import refuse_overlong
from tokenglass.prompt.replies import reply_of
from tokenglass.prompt.structure import narrowed
from tokenglass.runs.interventions import Intervention
from tokenglass.runs.record import Identity, Numerics, Request, Reuse, Run, Timing, Usage, digest_of
from tokenglass.runs.versions import stamped
from tokenglass.sampling.sampler import StageTrace
from tokenglass.sampling.settings import Settings, resolve

FINISHED = ("end_token", "grammar_end")  # any other reason to stop says by itself that JSON may be cut short
EngineSequence = sequence.Sequence  # for later folders, where `Sequence` is the standard library's


class Model(LanguageModel[Stream]):
    """A model that runs here, as `load` returns it. `chat` and `complete` answer with a `Run`."""

    language: Language

    def __init__(
        self,
        engine: Engine,
        language: Language,
        identity: Identity,
        numerics: Numerics,
        defaults: Mapping[str, Mapping[str, Any]],  # layers of settings by source, the weakest first
        notices: Sequence[str] = (),
        make_embedder: Callable[[], Embedder] | None = None,
    ) -> None:
        super().__init__()
        self.engine, self.language, self.identity, self.numerics = engine, language, identity, numerics
        self.tokenizer = language.tokenizer
        self.logits_width, self.most_context = engine.network.vocabulary, engine.network.context
        self.token_ids = np.array(sorted(self.tokenizer.ids), np.intp)
        self.token_ids = self.token_ids[self.token_ids < engine.network.vocabulary]
        self._defaults, self._notices, self._make_embedder = defaults, tuple(notices), make_embedder
        self.context = self.resolve({})[0].context

    def __repr__(self) -> str:
        return f"<Model {self.identity.name}, context {self.context:,}>"

    def as_embedder(self) -> Embedder:
        """Return the model as an embedder, on the same weights. Its folder must state a pooling."""
        return self._embedder

    @cached_property
    def _embedder(self) -> Embedder:
        if self._make_embedder is None:
            raise no_pooling(self.identity.name)
        return self._make_embedder()

    def embed(self, inputs: Inputs, **options: Any) -> Embeddings:
        """Return a vector for each text. The options are `prompt_name`, `dimensions` and `truncate`."""
        return self._embedder.embed(inputs, **options)

    def logits(self, ids: Sequence[int], start: int = 0) -> Logits:
        """Return logits of shape [len(ids) - start, vocabulary]. Row n scores the token after ids[start + n]."""
        rows: list[Logits] = []
        self.read(ids, start, lambda _, row: rows.append(row.copy()))
        return np.stack(rows)

    def read(self, ids: Iterable[int], start: int, reader: Callable[[int, Logits], None]) -> None:
        """Pass each row of `logits` to `reader(position, row)`, which must copy what it keeps. For long texts."""
        if isinstance(ids, str) or not (ids := as_ids(ids)):
            raise InputError("Logits need a list of one or more token ids. Give some, such as run.prompt.ids.")
        self._check_prompt(ids, self.context)
        if not isinstance(start, Integral) or not 0 <= start < len(ids):
            raise InputError(f"start cannot be {start}. Give a position from 0 to {len(ids) - 1}.")
        self.sequence(ids).read(start, len(ids), reader)

    def sequence(self, ids: Iterable[int], edits: Sequence[SiteEdit] = ()) -> EngineSequence:
        """Return a sequence of these ids, whose keys and values the engine keeps while it lives."""
        return EngineSequence(self.engine, self.token_ids, ids, edits)

    def edits(self, interventions: Sequence[Intervention], prompt_length: int) -> tuple[SiteEdit, ...]:
        """Fit interventions to this model and a prompt, for `sequence`."""
        with ieee_arithmetic():
            return site_edits(transformer_of(self), interventions, prompt_length) if interventions else ()

    def resolve(self, given: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
        settings, sources = resolve({**self._defaults, "request": given})
        if settings.context > (most := self.most_context):
            raise InputError(f"context cannot be {settings.context:,}: this model has {most:,} positions. Give fewer.")
        check_ids(settings.logit_bias, self.logits_width, "logit_bias")
        check_ids(settings.stop_ids, self.logits_width, "stop_ids")
        return settings, sources

    def prepare(self, request: Request, given: Mapping[str, Any], *, quiet: bool = False) -> PreparedRequest:
        """Assemble the prompt and resolve the settings. With `quiet`, notices are recorded but not printed."""
        settings, sources = self.resolve(given)
        check_ids(request.ids or (), self.logits_width, "the prompt")
        refuse_overlong(request, self.tokenizer, settings.context)
        assembled = assemble(request := narrowed(request), self.tokenizer)
        self._check_prompt(assembled.prompt.ids, settings.context)
        edits = self.edits(request.interventions, len(assembled.prompt.ids))
        counted_from_0 = (
            replace(one, layer=edit.site[1]) for one, edit in zip(request.interventions, edits, strict=True)
        )
        request = replace(request, interventions=tuple(counted_from_0))
        grammar = grammar_for(request, assembled, self.tokenizer, self.logits_width)
        notices = (*self._notices, *assembled.notices, *(grammar.notices if grammar else ()))
        if not quiet:
            self._announce(notices)
        return PreparedRequest(
            request, assembled.prompt, settings, sources, notices, assembled.expected, grammar, edits=edits
        )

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
        """Hand a request to the engine. `Generation` explains `forced` and `draft`; `on_funnel` is its `on_trace`."""
        check_ids([*(forced or {}).values(), *draft], self.logits_width, "the tokens given")
        recording = Recording(self, order, parent, choice=choice, forced=forced, draft=draft, on_trace=on_funnel)
        return Stream(recording.id, self.engine, recording.generation, recording.record)

    def _check_prompt(self, ids: Sequence[int], context: int) -> None:
        if not ids:
            raise InputError("The prompt is empty, and a model needs one token to go on from. Give some text.")
        if len(ids) > context:
            remedy = "Shorten it" + (", or raise the context." if context < self.most_context else ".")
            raise ContextLengthError(f"The prompt has {len(ids):,} tokens and the context holds {context:,}. {remedy}")
        check_ids(ids, self.logits_width, "the prompt")


class NoLogitsError(ModelError, AttributeError):
    """An embedding model was asked for what only a model that writes has."""


class EmbeddingModel(Model):
    """What `load` returns for a model without a head. It embeds, and whatever needs logits is refused."""

    def __init__(self, embedder: Embedder) -> None:
        LanguageModel.__init__(self)
        self._embedder, self.identity = embedder, embedder.identity
        self.tokenizer, self.context = embedder.tokenizer, embedder.context

    def __getattr__(self, name: str) -> NoReturn:
        """Refuse the engine, the settings and all else that `Model` would have set."""
        if "identity" not in vars(self):  # as while it is being copied
            raise AttributeError(name)
        raise NoLogitsError(
            f"{self.identity.name} is an embedding model: it turns text into vectors, and cannot write or score text. "
            "Use `tokenglass embed`, model.embed(texts) or --embedder with it, or give a chat model."
        )

    @property
    def language(self) -> Language:  # type: ignore[override]
        self.__getattr__("language")


def require_loaded(model: Any) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"{model!r:.80} is not a loaded model. Give what tokenglass.load returns.")
    return model


def transformer_of(model: Model) -> Transformer:
    if not isinstance(network := model.engine.network, Transformer):
        raise InputError(
            f"{model.identity.name} is not a transformer, so it has no layers to look into. Use one that is."
        )
    return network


class Recording:
    """A generation, and what it takes to make its run once it has ended."""

    def __init__(self, model: Model, prepared: PreparedRequest, parent: str | None = None, **options: Any) -> None:
        self.id, self._started = secrets.token_hex(6), datetime.now(UTC).isoformat(timespec="milliseconds")
        self._model, self._prepared, self._parent = model, prepared, parent
        self._run: Run | None = None
        self.generation = Generation(
            prepared.prompt.ids, prepared.settings, model.tokenizer, model.token_ids, mask=prepared.mask(), **options
        )
        self.generation.edits = prepared.edits
        self.generation.blocks.marks |= likely_branches(prepared.prompt)

    def record(self) -> Run:
        """Return the run. The first call makes it, and hands it to the model's `on_run`."""
        if self._run is None:
            self._run = self._made()
            if self._model.on_run:
                self._model.on_run(self._run)
        return self._run

    def _made(self) -> Run:
        model, prepared, g = self._model, self._prepared, self.generation
        prompt, reader, text = prepared.prompt, prepared.reader(g.choice), "".join(g.pieces)
        reply = reply_of([*reader.push(text), *reader.finish()], text)
        findings = tuple(prepared.findings(text, reply)) if g.stop_reason in FINISHED else ()
        for finding in findings:
            announce(finding)
        run = Run(
            id=self.id,
            choice=g.choice,
            parent=self._parent,
            numerics=model.numerics,
            model=model.identity,
            request=prepared.request,
            settings=prepared.settings,
            setting_sources=prepared.setting_sources,
            prompt=prompt,
            steps=tuple(g.steps),
            text=text,
            reply=reply,
            overruled=tuple(g.overruled),
            stop_reason=g.stop_reason or "cancelled",
            stop_detail=g.stop_detail,
            schema_failed=g.schema_failed,
            notices=(*prepared.notices, *findings, *(g.mask.notices if g.mask else ())),
            digest=digest_of(prompt.ids, g.steps),
            usage=Usage(len(prompt.ids), g.cached, len(g.steps)),
            reuse=Reuse(g.match_ended, prompt.part_at(g.cached), g.recomputed) if g.match_ended else None,
            timing=Timing(self._started, round(g.opened - g.began, 6), round(g.ended - g.opened, 6)),
        )
        return stamped(run)
