"""Two runs taken apart into inputs that can be swapped one by one, and put together again."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

from tokenglass.context.alignment import align_documents, align_messages, merged_order, messages_of
from tokenglass.context.assembly import label_messages
from tokenglass.explain.models import NOT_COMPUTED_WITH, quantized_at_load
from tokenglass.explain.rerun import forced_steps
from tokenglass.runs.record import Document, Identity, Numerics, Request, Run, hash_of_text
from tokenglass.sampling.settings import Settings

Key = tuple[str, Any]  # a kind of input, and which one of that kind
Inputs = dict[Key, Any]  # a key that one run lacks stands for something that it did not have

WEIGHTS, TOKENIZER, TEMPLATE = ("weights", None), ("model", "tokenizer"), ("template", None)
ORDER, WHOLE_REQUEST, CHOICE = ("order", None), ("whole request", None), ("choice", None)
TAKEN_APART = ("messages", "text", "ids", "documents", "template", "variables", "left_out")


@dataclass(frozen=True)
class Sides:
    runs: tuple[Run, Run]
    inputs: tuple[Inputs, Inputs]
    names: dict[Key, str]  # of the messages
    tied: frozenset[Key]  # swapped along with the weights, since they make no sense with the other run's

    def differing(self) -> list[Key]:
        a, b = self.inputs
        return [key for key in a | b if (key in a, a.get(key)) != (key in b, b.get(key))]


def _values(kind: str, record: Any, but: Collection[str] = ()) -> Inputs:
    return {(kind, f.name): getattr(record, f.name) for f in fields(record) if f.name not in but}


def _add_requests(requests: list[Request], inputs: tuple[Inputs, Inputs], names: dict[Key, str]) -> None:
    messages = [messages_of(request) for request in requests]
    message_pairs = align_messages(*messages)
    document_pairs = align_documents(*(request.documents for request in requests))
    orders = []
    for side, (request, own) in enumerate(zip(requests, inputs, strict=True)):
        own[TEMPLATE] = (request.messages is not None, request.template)
        own |= _values("request", request, TAKEN_APART)
        if requests[0].messages is not None and requests[1].messages is not None:
            own |= {("variable", name): value for name, value in request.variables.items()}
        else:  # a raw text has no variables, so they come and go with the template
            own[TEMPLATE] += (request.variables,)
        labels = label_messages(messages[side])
        for slot, pair in enumerate(message_pairs):
            if (place := pair[side]) is not None:
                own["message", slot], names["message", slot] = messages[side][place], labels[place][1]
        slots = {place: slot for slot, pair in enumerate(document_pairs) if (place := pair[side]) is not None}
        own |= {("document", slots[n]): Document(d.name, d.text) for n, d in enumerate(request.documents)}
        orders.append([slots[n] for n in range(len(request.documents))])
    shared = [[slot for slot in order if None not in document_pairs[slot]] for order in orders]
    inputs[0][ORDER] = merged_order(*orders)
    inputs[1][ORDER] = inputs[0][ORDER] if shared[0] == shared[1] else merged_order(*orders[::-1])


def take_apart(a: Run, b: Run) -> Sides:
    inputs: tuple[Inputs, Inputs] = {}, {}
    names: dict[Key, str] = {}
    for run, own in zip((a, b), inputs, strict=True):
        own[WEIGHTS] = run.model.weights, run.model.config  # neither can be run with another's other half
        own |= _values("model", run.model, ("weights", "config", *NOT_COMPUTED_WITH))
    if a.request.ids is None and b.request.ids is None:
        _add_requests([a.request, b.request], inputs, names)
    else:  # a prompt of ids has no parts
        inputs[0][WHOLE_REQUEST], inputs[1][WHOLE_REQUEST] = a.request, b.request
    for run, own in zip((a, b), inputs, strict=True):
        own |= _values("setting", run.settings) | {CHOICE: run.choice}
        own |= {("forced", number): run.steps[number].token for number in forced_steps(run)}
        own |= _values("numerics", run.numerics)
    tied = _tied(a, b) if inputs[0][WEIGHTS] != inputs[1][WEIGHTS] else []
    return Sides((a, b), inputs, names, frozenset(key for key in tied if inputs[0][key] != inputs[1][key]))


def _tied(a: Run, b: Run) -> list[Key]:
    in_file = any(run.numerics.quantization and not quantized_at_load(run.numerics) for run in (a, b))
    return [
        ("numerics", "rotary"),
        *[("numerics", "quantization")] * in_file,
        *[TOKENIZER] * (not _numbered_alike(a, b)),
    ]


def _numbered_alike(a: Run, b: Run) -> bool:
    """Whether most of the tokens that both runs hold have the same id in both."""
    one, other = (
        dict(zip(run.prompt.tokens, run.prompt.ids, strict=False)) | {step.token: step.id for step in run.steps}
        for run in (a, b)
    )
    shared = one.keys() & other.keys()
    return 2 * sum(one[token] == other[token] for token in shared) > len(shared)


@dataclass(frozen=True)
class Mix:
    """The inputs of one run, with some swapped for the other's."""

    model: Identity
    numerics: Numerics
    request: Request
    settings: Settings
    setting_sources: dict[str, str]
    choice: int
    forced: dict[int, Any]  # from step to token


def _request(inputs: Inputs) -> Request:
    if WHOLE_REQUEST in inputs:
        whole: Request = inputs[WHOLE_REQUEST]
        return whole
    is_chat, template, *variables = inputs[TEMPLATE]
    messages = tuple(message for _, message in sorted(_of_kind(inputs, "message").items()))
    documents = tuple(inputs["document", slot] for slot in inputs[ORDER] if ("document", slot) in inputs)
    request = Request(
        messages=messages,
        documents=documents,
        template=template,
        variables=variables[0] if variables else _of_kind(inputs, "variable"),
        **_of_kind(inputs, "request"),
    )
    if not is_chat and [message["role"] for message in messages] == ["user"]:
        return replace(request, messages=None, text=messages[0]["content"])
    return request


def _of_kind(inputs: Inputs, kind: str) -> dict[Any, Any]:
    return {name: value for (its_kind, name), value in inputs.items() if its_kind == kind}


def mix(sides: Sides, from_b: Collection[Key]) -> Mix:
    (a, b), (run_a, run_b) = sides.inputs, sides.runs
    from_b = set(from_b) | sides.tied if WEIGHTS in from_b else set(from_b) - sides.tied
    inputs = {key: value for key, value in a.items() if key not in from_b} | {k: b[k] for k in b if k in from_b}
    request = _request(inputs)
    template = hash_of_text(request.template) if request.template else None
    model = replace((run_b if WEIGHTS in from_b else run_a).model, **_of_kind(inputs, "model"), template=template)
    model = replace(model, adapter_name=(run_b if ("model", "adapter") in from_b else run_a).model.adapter_name)
    swapped_sources = {name: source for name, source in run_b.setting_sources.items() if ("setting", name) in from_b}
    return Mix(
        model,
        Numerics(**_of_kind(inputs, "numerics")),
        request,
        Settings(**_of_kind(inputs, "setting")),
        run_a.setting_sources | swapped_sources,
        inputs[CHOICE],
        _of_kind(inputs, "forced"),
    )
