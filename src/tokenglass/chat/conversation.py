"""A conversation: the application that sends everything again each turn."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tokenglass.api.embedding import EmbedderLike, ranker_for
from tokenglass.api.fitting import Fitter
from tokenglass.api.prepared import PreparedRequest
from tokenglass.api.protocol import AnswerStream, LanguageModel
from tokenglass.api.requests import build_request, check_think
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.notices import announce
from tokenglass.base.validate import invalid, whole
from tokenglass.chat.meter import Meter
from tokenglass.chat.note_selection import choose_notes
from tokenglass.chat.notes import Note, Notes, NotesError
from tokenglass.chat.old_turns import OldTurns
from tokenglass.chat.resuming import Source, loading_of, model_of, open_sources, sources_of
from tokenglass.chat.saved import (
    ConversationFile,
    SavedConversation,
    SavedTurn,
    find_conversation,
    now,
    read_conversation,
    require_free,
    stamp_of,
)
from tokenglass.chat.toolbox import Approve, Toolbox
from tokenglass.chat.turn import Event, TurnRunner
from tokenglass.prompt.budget import UNKNOWN_WINDOW, policy_named
from tokenglass.prompt.history import Summary
from tokenglass.prompt.messages import Message, json_copy
from tokenglass.prompt.retrieval.attachments import attach
from tokenglass.prompt.tools import name_of
from tokenglass.runs.record import Request, Run, hash_of_text
from tokenglass.runs.tags import as_tags
from tokenglass.sampling.settings import checked
from tokenglass.text.reasoning import with_think, without_think

Events = Generator[Event, None, None]


class Conversation:
    """A chat that keeps its history and fits it to the model's window. Take a turn with `send`.

    With a `name` it is saved after every turn. Its runs are stored if the model was loaded with `record=True`.
    """

    def __init__(
        self,
        model: LanguageModel[Any],
        *,
        system: str | None = None,
        documents: Sequence[Source] = (),
        notes: bool | Notes = False,
        embedder: EmbedderLike = None,
        tools: Sequence[Callable[..., Any]] | Toolbox = (),
        approve: Approve | None = None,
        overflow: str = "trim",
        reserve: int | None = None,
        name: str | None = None,
        template_variables: Mapping[str, Any] | None = None,
        think: bool | None = None,
        tags: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(model, LanguageModel):
            raise InputError(f"{model!r:.80} is not a model. Give what tokenglass.load or tokenglass.connect returns.")
        if not isinstance(notes, bool | Notes):
            raise InputError("notes must be True, False or a tokenglass.Notes. To save a note, use Notes().add(text).")
        if name is not None:
            require_free(name)
        self.model, self.approve, self.tags = model, approve, as_tags(tags)
        self.notes = notes if isinstance(notes, Notes) else Notes() if notes else None
        self.toolbox = tools if isinstance(tools, Toolbox) else Toolbox(tools) if tools else None
        self.runs: tuple[Run, ...] = ()  # those of the latest turn, if it was answered in this process
        self.attempted: tuple[Run, ...] = ()  # those of the latest turn that was begun, even if it was not kept
        self._fitter = Fitter(model, self._write_summary)
        self._old = OldTurns(self._fitter.tokenizer)
        blank = SavedConversation(
            name=name or "",
            created=now(),
            updated=now(),
            model=model.identity.name,
            loading=loading_of(model),
            endpoint=getattr(model, "endpoint", None),
            context=self._fitter.budget({}).context,
            template_variables=json_copy(template_variables or {}, "template_variables"),
            notes=bool(self.notes),
            tools=tuple(map(name_of, self.toolbox.schemas)) if self.toolbox else (),
        )
        self._file = ConversationFile(blank)
        if think is not None:
            build_request(model.language, "?", None, (), template_variables, think=think)  # refuses a contradiction
            settings["think"] = think
        self.change(
            system=system, documents=documents, embedder=embedder, overflow=overflow, reserve=reserve, **settings
        )

    @classmethod
    def resume(cls, name: str, model: LanguageModel[Any] | None = None, **changes: Any) -> Self:
        """Go on with a saved conversation, or with `last`. Tools are code, so they must be given again."""
        stamp = stamp_of(name := find_conversation(name).stem)
        saved = read_conversation(name)
        if "name" in changes:
            raise InputError("A resumed conversation keeps its name. To rename it, use save(name).")
        before = {key: getattr(saved, key) for key in ("system", "notes", "embedder", "reserve", "template_variables")}
        before |= {"overflow": saved.policy, **checked(saved.settings)}
        if "documents" not in changes:
            before["documents"] = sources_of(saved)
        model = model or model_of(saved)
        others, think = without_think(saved.template_variables)
        if think is not None:  # it is set afresh, since another model may have another name for it
            before["template_variables"] = others
            if isinstance(model, LanguageModel) and model.language is None:
                announce(f"{name} had reasoning turned {'on' if think else 'off'}, which an endpoint is not told.")
            elif "template_variables" not in changes:
                before["think"] = think
        self = cls(model, **before | changes)
        if self.saved.model != saved.model:
            announce(f"{name} was held with {saved.model}, and goes on with {self.saved.model}.")
        if missing := [tool for tool in saved.tools if tool not in self.saved.tools]:
            announce(
                f"{name} had the tools {', '.join(missing)}. They were not given again, so it goes on without them."
            )
        kept = ("name", "created", "updated", "turns", "other_runs", "withheld_notes")
        self._file = ConversationFile(replace(self.saved, **{key: getattr(saved, key) for key in kept}), stamp)
        return self

    def __repr__(self) -> str:
        return f"<Conversation {self.name or '(not saved)'}, {len(self.saved.turns)} turns, {self.meter}>"

    @property
    def saved(self) -> SavedConversation:
        """All that its file holds, or would hold."""
        return self._file.saved

    @property
    def name(self) -> str | None:
        return self.saved.name or None

    @property
    def messages(self) -> list[Message]:
        """The whole history, whatever was trimmed from a prompt. Changing the copy changes nothing."""
        return list(json_copy(self.saved.messages, "The history"))

    @property
    def summary(self) -> Summary | None:
        return self.saved.summary

    @property
    def meter(self) -> Meter:
        budget = self._fitter.budget(self.saved.settings, self.saved.reserve)
        last = self.saved.turns[-1] if self.saved.turns else SavedTurn(())
        used = sum((usage.prompt_tokens or 0) + (usage.completion_tokens or 0) for usage in last.usage[-1:])
        return Meter(budget.context, budget.reserve, used, last.dropped, self.saved.policy == "summarise")

    def send(self, text: str, *, schema: Any = None, **settings: Any) -> Run:
        """Take a turn, and return the run of its final answer. `settings` hold for this turn."""
        return self._final(self.stream(text, schema=schema, **settings))

    def stream(self, text: str, *, schema: Any = None, **settings: Any) -> Events:
        """Take a turn, and yield its events. A turn that is cut off is kept as far as it went."""
        if not isinstance(text, str) or not text.strip():
            raise invalid("A turn", text, "some text")
        return self._turn(self.saved.turns, text, 0, schema, settings)

    def retry(self, *, schema: Any = None, **settings: Any) -> Run:
        """Answer the latest question afresh, with other draws. If that fails, the old answer stays."""
        return self._final(self.stream_retry(schema=schema, **settings))

    def stream_retry(self, *, schema: Any = None, **settings: Any) -> Events:
        last = self._last_turn("retry")
        return self._turn(self.saved.turns[:-1], last.messages[0]["content"], last.choice + 1, schema, settings)

    def undo(self) -> str:
        """Take back the latest turn, and return its question. What its tools did stays done."""
        last, turns = self._last_turn("undo"), self.saved.turns[:-1]
        if turns and last.summary and last.summary.edited and last.summary.turns <= len(turns):
            turns = (*turns[:-1], replace(turns[-1], summary=last.summary))
        self.runs = ()
        self._file.update(turns=turns, other_runs=(*self.saved.other_runs, *last.runs))
        return str(last.messages[0]["content"])

    def edit_summary(self, text: str) -> None:
        if self.summary is None or self.saved.policy != "summarise":
            raise InputError(
                "No summary is in use. One is written when the window overflows under the policy summarise."
            )
        if not isinstance(text, str) or not text.strip():
            raise InputError("A summary cannot be empty. Give some text.")
        edited = replace(self.summary, text=json_copy(text, "The summary"), edited=True)
        self._file.update(turns=(*self.saved.turns[:-1], replace(self.saved.turns[-1], summary=edited)))

    def withhold(self, note: int, withheld: bool = True) -> None:
        """Keep a note out of this conversation, or with False let it in again."""
        if self.notes is None:
            raise InputError("This conversation looks up no notes, so there is none to withhold.")
        others = set(self.saved.withheld_notes) - {self.notes.get(whole("note", note, 1, 2**63 - 1)).id}
        self._file.update(withheld_notes=tuple(sorted(others | {note} if withheld else others)))

    def change(self, /, **changes: Any) -> None:
        """From now on use another `system`, `documents`, `embedder`, `think`, `overflow`, `reserve` or setting.

        None unsets one.
        """
        given: dict[str, Any] = {key: changes.pop(key) for key in ("system", "reserve") if key in changes}
        if "overflow" in changes:
            given["policy"] = policy_named(changes.pop("overflow"))
        if "think" in changes:
            check_think(think := changes.pop("think"), remote=self.model.language is None)
            template, others = (
                getattr(self.model.language, "template", None),
                without_think(self.saved.template_variables)[0],
            )
            given["template_variables"] = others if think is None else with_think(template, others, think)
        if has_documents := "documents" in changes:
            given["documents"], given["attached"], documents = open_sources(changes.pop("documents") or ())
        if has_embedder := "embedder" in changes:
            ranker = ranker_for(changes.pop("embedder"))
            given["embedder"] = ranker.embedder.identity.name if ranker else None
        saved = replace(self.saved, **given, settings=checked(self.saved.settings | changes))
        context = self._fitter.budget(saved.settings, saved.reserve).context
        build_request(self.model.language, "?", saved.system, saved.attached, saved.template_variables)  # to check them
        if context == UNKNOWN_WINDOW and (saved.policy == "summarise" or saved.reserve is not None):
            raise InputError(
                "A summary or a reserve needs the endpoint's window. Give it as --context (in Python, context=)."
            )
        if has_documents:
            self._documents = documents
        if has_embedder:
            self._ranker = ranker
        self._file.update(**given, settings=saved.settings, context=context)

    def save(self, name: str) -> None:
        """Save it under this name from now on. One that was saved before is renamed."""
        self._file.rename(name)

    def _last_turn(self, verb: str) -> SavedTurn:
        if not self.saved.turns:
            raise InputError(f"There is no turn to {verb}. Send a message first.")
        return self.saved.turns[-1]

    def _final(self, events: Events) -> Run:
        for _ in events:
            pass
        return self.runs[-1]

    def _write_summary(self, prepared: PreparedRequest) -> Run:
        announce("Summarising the oldest turns.")
        stream: AnswerStream = self.model.start(prepared)
        with stream:
            self._file.update(other_runs=(*self.saved.other_runs, stream.id))
            return stream.run

    def _saved_notes(self) -> list[Note]:
        try:
            return self.notes.all() if self.notes else []
        except NotesError as error:
            announce(f"No notes were sent. {error}")
            return []

    def _request(self, earlier: Sequence[SavedTurn], text: str, schema: Any, settings: Mapping[str, Any]) -> Request:
        saved, tools = self.saved, self.toolbox.schemas if self.toolbox else ()
        request = build_request(
            self.model.language, text, saved.system, (), saved.template_variables, tools=tools, schema=schema
        )
        *system, question = request.messages or ()
        messages = (*system, *(m for turn in earlier for m in turn.messages), question)
        request = replace(request, messages=messages, tags=as_tags(self.tags), trace=hash_of_text(saved.created)[:32])
        if not (notes := self._saved_notes()) and not self._documents:
            return request
        limit = self._fitter.budget(settings, saved.reserve).limit
        choose = partial(choose_notes, notes, withheld=saved.withheld_notes, ranker=self._ranker)
        request, notices = attach(
            request, self._fitter.tokenizer, limit, self._documents, choose, turn=True, ranker=self._ranker
        )
        for notice in notices:
            announce(notice)
        return request

    def _turn(
        self, earlier: tuple[SavedTurn, ...], text: str, choice: int, schema: Any, settings: Mapping[str, Any]
    ) -> Events:
        saved, started, settings = self.saved, now(), self.saved.settings | checked(settings)
        summary = saved.summary if saved.summary and saved.summary.turns <= len(earlier) else None
        may_go = {"trim": len(earlier), "summarise": summary.turns if summary else 0, "error": 0}[saved.policy]
        dropped = self.meter.dropped
        past = self._old.past(earlier, self._fitter.budget(settings, saved.reserve).limit, may_go if dropped else 0)
        request = self._request(earlier[past.turns :], text, schema, settings)
        turn = TurnRunner(self.model, self._fitter, saved, self._old, past, request, settings, summary, dropped, choice)
        ended = False

        def end() -> None:
            nonlocal ended
            with interrupts_deferred(once=True):
                if not ended:
                    ended = True
                    try:
                        turn.end_answer()
                    finally:  # an endpoint's refusal is raised again there
                        self._keep(turn, earlier, started)

        try:
            try:
                yield from turn.events(self.toolbox, self.approve)
            finally:
                end()
        except KeyboardInterrupt:
            end()  # Ctrl-C may have landed on the way into the first call
            raise
        except ContextLengthError as error:
            if saved.endpoint is None:
                raise
            remedy = "The history is trimmed to the window that --context states (in Python, context=)"
            raise ContextLengthError(f"{error} {remedy}: give a smaller one.") from None

    def _keep(self, turn: TurnRunner, earlier: tuple[SavedTurn, ...], started: str) -> None:
        """Add a turn that has ended to the history, in place of any after `earlier`."""
        self.attempted, ids = tuple(turn.runs), tuple(run.id for run in turn.runs)
        if turn.worth_keeping() and self.saved.turns is turn.saved.turns:
            usage, self.runs = tuple(run.usage for run in turn.runs), self.attempted
            new = SavedTurn(turn.whole_messages(), ids, usage, started, turn.dropped, turn.summary, turn.choice)
            replaced = (run for old in self.saved.turns[len(earlier) :] for run in old.runs)
            self._file.update(turns=(*earlier, new), other_runs=(*self.saved.other_runs, *replaced))
        elif ids:
            self._file.update(other_runs=(*self.saved.other_runs, *ids))
