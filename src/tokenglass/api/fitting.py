"""Fitting a request to a model's window, with the model itself writing any summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cachetools import LRUCache

from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import LanguageModel
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.forking import fork_safe_lock
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.budget import Budget, budget_for
from tokenglass.prompt.fitting import Fitted, fit
from tokenglass.prompt.history import NO_PAST, Past, Summary, Turn
from tokenglass.prompt.layout import as_sent
from tokenglass.prompt.retrieval.attachments import attach
from tokenglass.prompt.retrieval.meaning import Ranker
from tokenglass.prompt.retrieval.passages import fits
from tokenglass.prompt.summaries import BEGUN, NO_THOUGHT, instruction, prefix_of, transcript
from tokenglass.runs.record import Reply, Request, Run, hash_of_text
from tokenglass.text.estimate import estimating_tokenizer
from tokenglass.text.reasoning import reasoning_variables
from tokenglass.text.tool_formats import reasoning_of, version_for
from tokenglass.text.tool_formats.syntax import THINK, THINK_TAGS

MOST_SUMMARY_RUNS, REMEMBERED = 32, 256
RESERVE = 512  # tokens kept beside documents, for an answer whose length is not set
UNUSED = "the embedder had nothing to choose."
SPARE = 8  # a stretch of text may take a few more tokens inside the instruction than it does alone


def _told(model: LanguageModel[Any], prepared: PreparedRequest, notices: Sequence[str]) -> PreparedRequest:
    model._announce(notices)
    return replace(prepared, notices=(*prepared.notices, *notices))


def prepare_fitted(
    model: LanguageModel[Any], request: Request, settings: Mapping[str, Any], ranker: Ranker | None = None
) -> PreparedRequest:
    """Prepare a request with its documents whole if they fit, or else with the passages that leave room to answer."""
    if not request.documents or model.language is None:
        cause = "An endpoint is sent the documents whole" if request.documents else "There are no documents"
        return _told(model, model.prepare(request, settings), [f"{cause}, so {UNUSED}"] if ranker else [])
    tokenizer, resolved, bare = model.language.tokenizer, model.resolve(settings)[0], replace(request, documents=())
    context, length = resolved.context, len(assemble(bare, tokenizer).prompt.ids)
    plausible = fits(as_sent(request.documents), 2 * context, lambda text: tokenizer.count([text])[0])
    if length >= context or (plausible and len(assemble(request, tokenizer).prompt.ids) <= context):
        prepared = model.prepare(request, settings)  # which refuses one that is too long even without them
        return _told(model, prepared, [f"The documents fit whole, so {UNUSED}"] if ranker else [])
    reserve = min(resolved.max_tokens or min(RESERVE, context // 8), (context - length) // 2)
    fitted, notices = attach(bare, tokenizer, context - reserve, request.documents, turn=False, ranker=ranker)
    if not fitted.documents:
        raise ContextLengthError(
            f"The prompt has {length:,} tokens without its documents and the context holds {context:,}, which leaves "
            "no room for a passage of them and an answer. Shorten the prompt, or use a larger context."
        )
    return _told(model, model.prepare(fitted, settings), notices)


class Fitter:
    """Fits a history to the window. Summaries are greedy and remembered, so a history sent again gets the same one."""

    def __init__(self, model: LanguageModel[Any], answer: Callable[[PreparedRequest], Run] | None = None) -> None:
        self._model, self._answer = model, answer or (lambda prepared: model.start(prepared).run)  # for summaries
        self._written = LRUCache[str, tuple[Reply, str]](REMEMBERED)
        self._lock = fork_safe_lock()
        self.tokenizer = model.language.tokenizer if model.language else estimating_tokenizer()

    def budget(self, settings: Mapping[str, Any], reserve: int | None = None) -> Budget:
        resolved = self._model.resolve(settings)[0]
        return budget_for(resolved.context, resolved.max_tokens, reserve)

    def prepare(
        self,
        request: Request,
        settings: Mapping[str, Any],
        policy: str,
        reserve: int | None = None,
        summary: Summary | None = None,
        past: Past = NO_PAST,
    ) -> tuple[PreparedRequest, Fitted]:
        budget = self.budget(settings, reserve)
        blank = Request(template=request.template, variables=request.variables, date=request.date)
        syntaxes = min(request.grammar, version_for(request.template))
        blank = replace(blank, structure_tokens=request.structure_tokens, grammar=syntaxes)
        summarise = partial(self._summarise, blank, budget.context)
        fitted = fit(request, self.tokenizer, budget, policy, summarise=summarise, summary=summary, past=past)
        prepared = self._prepare(fitted.request, settings)
        return replace(prepared, notices=(*prepared.notices, *fitted.notices)), fitted

    def _prepare(self, request: Request, settings: Mapping[str, Any]) -> PreparedRequest:
        """Prepare a fitted request. An endpoint is not sent the context."""
        return self._model.prepare(request, settings if self._model.language else {**settings, "context": None})

    def _summarise(
        self, blank: Request, context: int, earlier: Summary | None, turns: Sequence[Turn], most: int
    ) -> Summary:
        """Summarise turns, a window's worth at a time, each after the summary so far."""
        tokenizer, unread = self.tokenizer, transcript(turns)
        text, runs = (earlier.text, earlier.runs) if earlier else ("", ())
        off = reasoning_variables(blank.template or "", False)[0]  # or the few tokens of a summary go on reasoning
        blank = replace(blank, variables=blank.variables | off)

        def request_for(stretch: str) -> Request:
            begun = [{"role": "assistant", "content": prefill}] if prefill else []
            messages = ({"role": "user", "content": instruction(text, stretch)}, *begun)
            return replace(blank, messages=messages, prefill=bool(prefill))

        prefill = ""
        if assemble(request_for(""), tokenizer).expected.opening == THINK:  # the template opens it, whatever it is told
            prefill = NO_THOUGHT.removeprefix(f"{THINK}\n")
        while unread:
            room = context - most - len(assemble(request_for(""), tokenizer).prompt.ids) - SPARE
            if room <= 0 or tokenizer.count([unread])[0] > room * MOST_SUMMARY_RUNS:
                raise ContextLengthError(
                    f"A window of {context:,} tokens is too small to summarise these turns in {MOST_SUMMARY_RUNS} "
                    "runs. Raise the context, or choose the overflow policy trim."
                )
            stretch = prefix_of(unread, room, tokenizer)
            reply, run = self._write(request_for(stretch), {"temperature": 0, "max_tokens": most, "context": context})
            runs = (*runs, run)
            if reply.content.strip():
                text, unread = reply.content.strip(), unread[len(stretch) :]
            elif reply.reasoning and self._model.language and not prefill:  # the model opens it of its own accord
                prefill = NO_THOUGHT if reasoning_of(blank.template, blank.grammar) == THINK_TAGS else BEGUN
            else:
                cause = f"spent its {most:,} tokens on reasoning" if reply.reasoning else "gave an empty answer"
                raise InputError(
                    f"The earlier turns could not be summarised: the model {cause} (run {run}). "
                    "Choose the overflow policy trim, or raise the context."
                )
        return Summary(text, turns[-1].number, runs)

    def _write(self, request: Request, settings: Mapping[str, Any]) -> tuple[Reply, str]:
        """Return the reply to a request for a summary, and the id of its run."""
        prepared = self._prepare(request, settings)
        key = hash_of_text(f"{prepared.prompt.ids or prepared.prompt.text}{prepared.settings.max_tokens}")
        with self._lock:
            known = self._written.get(key)
        if known is None:
            run = self._answer(prepared)
            known = run.reply or Reply(run.text), run.id
        with self._lock:
            self._written[key] = known
        return known
