"""From the arguments of `chat` and `complete` to a request."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from datetime import datetime
from numbers import Integral
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.validate import boolean, invalid, require_unicode, whole
from tokenglass.checkpoints.folder import Language
from tokenglass.prompt.messages import as_messages, json_copy
from tokenglass.prompt.structure import structure_tokens
from tokenglass.prompt.tools import as_tools
from tokenglass.runs.interventions import Interventions, as_interventions
from tokenglass.runs.record import GRAMMAR, KINDS, Document, Request, Withheld
from tokenglass.runs.tags import as_tags
from tokenglass.runs.versions import with_turn
from tokenglass.text.reasoning import with_think
from tokenglass.text.tool_formats import version_for

Messages = str | Sequence[Mapping[str, Any]]
Schema = Mapping[str, Any] | type  # a JSON schema, or a pydantic model


def _documents(documents: Sequence[Document], noun: str = "document") -> tuple[Document, ...]:
    if not isinstance(documents, list | tuple) or not all(isinstance(d, Document) for d in documents):
        raise InputError(f"{noun}s must be a list of tokenglass.Document(name, text).")
    for number, d in enumerate(documents, 1):
        if not (isinstance(d.name, str) and isinstance(d.text, str) and isinstance(d.origin, str | None)):
            raise InputError(f"The name, text and origin of {noun} {number} must be strings. Convert them with str.")
        require_unicode(d.name + (d.origin or ""))
    return tuple(documents)


def _left_out(given: Sequence[Withheld]) -> tuple[Withheld, ...]:
    if not isinstance(given, list | tuple) or not all(
        isinstance(item, Withheld) and all(isinstance(text, str) for text in astuple(item)[:4]) for item in given
    ):
        raise InputError("left_out must be a list of tokenglass.Withheld(source, name, text, reason), all strings.")
    for item in given:
        require_unicode("".join(astuple(item)[:4]))
        if (item.turn, item.kind) != (None, None) and not (item.kind in KINDS and whole("turn", item.turn, 1)):
            raise invalid(f"The kind of {item.name!r:.80}", item.kind, f"one of {', '.join(KINDS)}")
    return tuple(map(with_turn, given))


def as_schema(schema: Schema | None) -> dict[str, Any] | None:
    given = schema.model_json_schema() if isinstance(schema, type) and hasattr(schema, "model_json_schema") else schema
    if not isinstance(given, Mapping | None):
        raise invalid("schema", schema, "a JSON schema as a dict, or a pydantic model")
    copied: dict[str, Any] | None = json_copy(given, "schema")
    return copied


def as_ids(given: Any) -> tuple[int, ...]:
    ids = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes) else None
    if ids is None or not all(isinstance(token, Integral) and not isinstance(token, bool) for token in ids):
        raise InputError("A raw prompt is a string or a list of token ids. For messages, use chat.")
    return tuple(map(int, ids))


def check_think(think: bool | None, *, raw: bool = False, remote: bool = False) -> None:
    """Refuse the switch for reasoning where there is no chat template to give it to."""
    if think is None:
        return
    flag = f"--{'' if boolean('think', think) else 'no-'}think (in Python, think=)"
    if raw:
        raise InputError(f"{flag} needs the chat template, and this text is taken raw. Use one or the other.")
    if remote:
        raise InputError(
            f"Endpoints do not agree on how to switch reasoning, so {flag} is for local models. "
            "Leave it out, and switch reasoning in the endpoint's own settings."
        )


def build_request(
    language: Language | None,
    prompt: Messages | Iterable[int],
    system: str | None = None,
    documents: Sequence[Document] = (),
    variables: Mapping[str, Any] | None = None,
    *,
    raw: bool = False,
    think: bool | None = None,
    tools: Sequence[Mapping[str, Any]] | None = (),
    tool_choice: str | Mapping[str, Any] | None = None,
    parallel_tool_calls: bool = True,
    schema: Schema | None = None,
    strict: bool = True,
    prefill: bool | str = False,
    notes: Sequence[Document] = (),
    left_out: Sequence[Withheld] = (),
    tags: Mapping[str, str] | None = None,
    trace: str | None = None,
    interventions: Interventions = (),
) -> Request:
    """Check the arguments of `chat`, or of `complete` if `raw`. A model at an endpoint has no `language`."""
    check_think(think, raw=raw, remote=language is None)
    common: dict[str, Any] = {"schema": as_schema(schema), "strict": boolean("strict", strict) or schema is None}
    common |= {"tags": as_tags(tags), "trace": trace, "interventions": as_interventions(interventions)}
    if language and (schema is not None or tools):
        common["grammar"] = GRAMMAR
    if language and not raw and (version := version_for(language.template)) > GRAMMAR:
        common["grammar"] = version
    if language and (documents or not raw):
        common["structure_tokens"] = structure_tokens(language.tokenizer, language.template, language.special_tokens)
    if raw:
        if system is not None or variables or tools or tool_choice or prefill or notes or left_out:
            raise InputError(
                "A system prompt needs the chat template, as notes and tools do, and this text is taken raw. "
                "Use one or the other."
            )
        text, ids = (prompt, None) if isinstance(prompt, str) else (None, as_ids(prompt))
        return Request(text=text, ids=ids, documents=_documents(documents), **common)
    if variables and language is None:
        raise InputError("An endpoint applies its own template, so template_variables have no effect there.")
    if not isinstance(variables, Mapping | None):
        raise InputError("template_variables must be a dict from names to values.")
    boolean("parallel_tool_calls", parallel_tool_calls)
    if not isinstance(prefill, bool | str):
        raise invalid("prefill", prefill, "the answer's opening, or True for the last message")
    begun = as_messages([{"role": "assistant", "content": prefill}]) if isinstance(prefill, str) and prefill else ()
    template, special = (language.template, language.special_tokens) if language else (None, {})
    variables = variables if think is None else with_think(template, variables or {}, think)
    choice = json_copy(tool_choice, "tool_choice")
    return Request(
        messages=(*as_messages(prompt, system), *begun),
        documents=_documents(documents),
        template=template,
        variables=json_copy({**special, **(variables or {})}, "template_variables"),
        date=datetime.now().isoformat(timespec="seconds") if "strftime_now" in (template or "") else None,
        notes=_documents(notes, "note"),
        left_out=_left_out(left_out),
        tools=as_tools(tools, choice),
        tool_choice=choice,
        parallel_tool_calls=parallel_tool_calls,
        prefill=bool(prefill),
        **common,
    )
