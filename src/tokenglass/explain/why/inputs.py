"""Two runs taken apart into inputs that can be swapped one by one, and put together again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tokenglass.api.recorded_model import NOT_COMPUTED_WITH, quantized_at_load
from tokenglass.api.recorded_request import forced_steps
from tokenglass.explain.why import alignment
from tokenglass.explain.why.alignment import Messages, Pair, call_ids, calls_of, merged_order, with_ids
from tokenglass.explain.why.edits import InputDiff, diff_of, order_diff
from tokenglass.explain.why.names import tool_name
from tokenglass.prompt.assembly import label_messages
from tokenglass.prompt.history import PINNED, EarlierTurn, earlier_turns, withheld_turns
from tokenglass.prompt.messages import Message, messages_of
from tokenglass.prompt.structure import narrowed
from tokenglass.runs.record import Document, Identity, Numerics, Request, Run, hash_of_text
from tokenglass.sampling.settings import Settings
from tokenglass.text.edits import ABSENT

Key = tuple[str, Any]  # a kind of input, and which one of that kind
Inputs = dict[Key, Any]  # a key that one run lacks stands for something that it did not have
Labeller = Callable[[Sequence[Message], Collection[int]], Sequence[tuple[str, str]]]  # as `label_messages` is

WEIGHTS, TOKENIZER, TEMPLATE = ("weights", None), ("model", "tokenizer"), ("template", None)
PREFILL, WHOLE_REQUEST, CHOICE = ("prefill", None), ("whole request", None), ("choice", None)
# Each of these lists has an order, which is an input too.
LISTED = {"document": "documents", "note": "notes", "tool": "tools", "intervention": "interventions"}
TAKEN_APART = ("messages", "text", "ids", "template", "variables", "left_out", "prefill", "summaries", *LISTED.values())
LABELS = ("tags", "trace", "retrieval")  # of a request; they are no inputs
SUMMARY = -1  # its slot among the turns


@dataclass(frozen=True)
class RunPair:
    runs: tuple[Run, Run]
    inputs: tuple[Inputs, Inputs]
    names: dict[Key, str]  # of the messages
    tied: frozenset[Key]  # swapped along with the weights, since they make no sense with the other run's
    turns: dict[Key, tuple[EarlierTurn | None, EarlierTurn | None]] = field(default_factory=dict)  # sent or not
    diffs: dict[Key, InputDiff] = field(default_factory=dict)  # of the texts that differ

    def differing(self) -> list[Key]:
        a, b = self.inputs
        return [key for key in a | b if (key in a, a.get(key)) != (key in b, b.get(key))]


def atom_key(key: Key, atom: int) -> Key:
    """Name one of the smallest edits of an input. A mix takes it from B as it does a whole input."""
    return "edit", (key, atom)


def _values(kind: str, record: Any, but: Collection[str] = ()) -> Inputs:
    return {(kind, f.name): getattr(record, f.name) for f in fields(record) if f.name not in but}


def _add_listed(kind: str, items: Sequence[Sequence[Any]], pairs: list[Pair], inputs: tuple[Inputs, Inputs]) -> None:
    orders = []
    for side, own in enumerate(inputs):
        slots = {place: slot for slot, pair in enumerate(pairs) if (place := pair[side]) is not None}
        own |= {(kind, slots[n]): item for n, item in enumerate(items[side])}
        orders.append([slots[n] for n in range(len(items[side]))])
    shared = [[slot for slot in order if None not in pairs[slot]] for order in orders]
    inputs[0]["order", kind] = merged_order(*orders)
    inputs[1]["order", kind] = inputs[0]["order", kind] if shared[0] == shared[1] else merged_order(*orders[::-1])


def _with_same_ids(run_pair: RunPair, a: Messages, b: Messages) -> tuple[Messages, Messages]:
    """Give B's calls the ids of A's, unless a prompt holds one. Each run makes up its own, which is no change."""
    told = any(call in run.prompt.text for call in (*call_ids(a), *call_ids(b)) for run in run_pair.runs)
    return a, b if told else with_ids(b, call_ids(a))


def _add_turns(run_pair: RunPair) -> list[range]:
    """Make each turn of a trimmed history one input, so that no mix parts a call from its result.

    Returns the places of each run's messages that these cover.
    """
    places, histories = zip(*(earlier_turns(run.request) for run in run_pair.runs), strict=True)
    turns = [[turn for turn in history if turn.number] for history in histories]
    a, b = (next((turn for turn in history if not turn.number), None) for history in histories)
    run_pair.turns["turn", SUMMARY] = a, b
    for slot, pair in enumerate(alignment.align_alike(*([turn.text for turn in own] for own in turns))):
        a, b = (None if place is None else own[place] for own, place in zip(turns, pair, strict=True))
        run_pair.turns["turn", slot] = a, b
    for key, both in run_pair.turns.items():
        sent = _with_same_ids(run_pair, *(turn.messages if turn and turn.reason is None else () for turn in both))
        for own, messages in zip(run_pair.inputs, sent, strict=True):
            own |= {key: messages} if messages else {}
    return list(places)


def _add_messages(run_pair: RunPair, label: Labeller) -> None:
    """Make each message an input. A call and its results are one, unless both runs made the same call."""
    requests = [run.request for run in run_pair.runs]
    trimmed = any(withheld_turns(request.left_out) for request in requests)
    in_turns = _add_turns(run_pair) if trimmed else [range(0)] * 2
    groups: list[list[Messages]] = []
    names: list[list[list[str]]] = []
    for request, own, taken in zip(requests, run_pair.inputs, in_turns, strict=True):
        messages = messages_of(request)
        labels = label(messages, request.summaries)
        if request.prefill:
            messages, own[PREFILL] = messages[:-1], messages[-1:]
        places = [group for group in alignment.with_results(messages) if group.start not in taken]
        groups.append([messages[group.start : group.stop] for group in places])
        names.append([[labels[n][1] for n in group] for group in places])
    for slot, (i, j) in enumerate(alignment.align_messages(*groups)):
        a, b = _with_same_ids(run_pair, () if i is None else groups[0][i], () if j is None else groups[1][j])
        called = names[0][i or 0] if j is None else names[1][j]
        if len(a) == len(b) and (calls_of(a), call_ids(a)) == (calls_of(b), call_ids(b)):
            swapped = [(a[n : n + 1], b[n : n + 1], name) for n, name in enumerate(called)]
        else:
            results = f" with its {'result' if len(called) == 2 else 'results'}" if len(called) > 1 else ""
            swapped = [(a, b, called[0] + results)]
        for n, (old, new, name) in enumerate(swapped):
            run_pair.names[key := ("message", (slot, n))] = name
            for own, group in zip(run_pair.inputs, (old, new), strict=True):
                own |= {key: group} if group else {}


def add_requests(run_pair: RunPair, label: Labeller = label_messages) -> None:
    """Add the inputs that the requests hold, and the edits of those that differ."""
    a, b = (run.request for run in run_pair.runs)
    if a.ids is None and b.ids is None:
        _add_parts(run_pair, label)
    else:  # a prompt of ids has no parts
        for request, own in zip((a, b), run_pair.inputs, strict=True):
            own[WHOLE_REQUEST] = replace(request, interventions=())
    changes = a.interventions, b.interventions
    _add_listed(
        "intervention", changes, alignment.align_names(*([one.name for one in own] for own in changes)), run_pair.inputs
    )
    run_pair.diffs.update(_diffs(run_pair))


def _add_parts(run_pair: RunPair, label: Labeller) -> None:
    requests = [run.request for run in run_pair.runs]
    for request, own in zip(requests, run_pair.inputs, strict=True):
        own[TEMPLATE] = (request.messages is not None, request.template)
        own |= _values("request", request, (*TAKEN_APART, *LABELS))
        if request.schema is None and not request.tools:  # it has no mask, so it takes the other's version of one
            own["request", "grammar"] = max(either.grammar for either in requests)
        tokens = max((other.structure_tokens for other in requests), key=len)
        if not narrowed(replace(request, structure_tokens=tokens)).structure_tokens:  # likewise if it spells none
            own["request", "structure_tokens"] = request.structure_tokens or tokens
        if requests[0].messages is not None and requests[1].messages is not None:
            own |= {("variable", name): value for name, value in request.variables.items()}
        else:  # a raw text has no variables, so they come and go with the template
            own[TEMPLATE] += (request.variables,)
    _add_messages(run_pair, label)
    documents = [[Document(d.name, d.text) for d in request.documents] for request in requests]
    notes, tools = [request.notes for request in requests], [request.tools for request in requests]
    _add_listed("document", documents, alignment.align_documents(*documents), run_pair.inputs)
    _add_listed("note", notes, alignment.align_names(*([note.name for note in own] for own in notes)), run_pair.inputs)
    _add_listed("tool", tools, alignment.align_names(*(map(tool_name, own) for own in tools)), run_pair.inputs)


def _diffs(run_pair: RunPair) -> Iterator[tuple[Key, InputDiff]]:
    for key in run_pair.differing():
        (kind, which), (a, b) = key, (inputs.get(key) for inputs in run_pair.inputs)
        if kind == "order" and a and b:
            items = _of_kind(run_pair.inputs[0] | run_pair.inputs[1], which)
            yield key, order_diff(a, b, {n: tool_name(x) if which == "tool" else x.name for n, x in items.items()})
        elif diff := diff_of(which if key == ("request", "schema") else kind, a, b):
            yield key, diff


def pair_runs(a: Run, b: Run) -> RunPair:
    inputs: tuple[Inputs, Inputs] = {}, {}
    run_pair = RunPair((a, b), inputs, {}, frozenset())
    for run, own in zip((a, b), inputs, strict=True):
        own[WEIGHTS] = run.model.weights, run.model.config  # neither can be run with another's other half
        own |= _values("model", run.model, ("weights", "config", *NOT_COMPUTED_WITH))
    add_requests(run_pair)
    for run, own in zip((a, b), inputs, strict=True):
        own |= _values("setting", run.settings) | {CHOICE: run.choice}
        own |= {("forced", number): run.steps[number].token for number in forced_steps(run)}
        own |= _values("numerics", run.numerics)
    tied = _tied(a, b) if inputs[0][WEIGHTS] != inputs[1][WEIGHTS] else []
    return replace(run_pair, tied=frozenset(key for key in tied if inputs[0][key] != inputs[1][key]))


def _tied(a: Run, b: Run) -> list[Key]:
    in_file = any(run.numerics.quantization and not quantized_at_load(run.numerics) for run in (a, b))
    tied = {("numerics", "rotary"): True, ("numerics", "quantization"): in_file, TOKENIZER: not _numbered_alike(a, b)}
    tied["numerics", "activations"] = True  # the other weights may not be bfloat16
    return [key for key, holds in tied.items() if holds]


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
    overfull: bool  # it may send what a run left out to fit a window of this size


def request_of(inputs: Inputs) -> Request:
    if WHOLE_REQUEST in inputs:
        whole: Request = inputs[WHOLE_REQUEST]
        return replace(whole, interventions=_in_order(inputs, "intervention"))
    is_chat, template, *variables = inputs[TEMPLATE]
    messages = [message for _, group in sorted(_of_kind(inputs, "message").items()) for message in group]
    header = next((n for n, message in enumerate(messages) if message["role"] not in PINNED), len(messages))
    messages[header:header] = [message for _, turn in sorted(_of_kind(inputs, "turn").items()) for message in turn]
    messages += inputs.get(PREFILL, ())
    listed: dict[str, Any] = {name: _in_order(inputs, kind) for kind, name in LISTED.items()}
    request = Request(
        messages=tuple(messages),
        prefill=PREFILL in inputs,
        summaries=(header + 1,) if ("turn", SUMMARY) in inputs else (),
        **listed,
        template=template,
        variables=variables[0] if variables else _of_kind(inputs, "variable"),
        **_of_kind(inputs, "request"),
    )
    if not is_chat and [message["role"] for message in messages] == ["user"]:
        return replace(request, messages=None, text=messages[0]["content"])
    return request


def _in_order(inputs: Inputs, kind: str) -> tuple[Any, ...]:
    return tuple(inputs[kind, slot] for slot in inputs["order", kind] if (kind, slot) in inputs)


def _of_kind(inputs: Inputs, kind: str) -> dict[Any, Any]:
    return {name: value for (its_kind, name), value in inputs.items() if its_kind == kind}


def _is_overfull(run_pair: RunPair, inputs: Inputs, request: Request) -> bool:
    same_window = [side for side in (0, 1) if run_pair.runs[side].settings.context == inputs["setting", "context"]]
    if any(request == request_of(run_pair.inputs[side]) for side in same_window):
        return False
    return any(run_pair.runs[side].request.left_out for side in same_window)


def mixed_inputs(run_pair: RunPair, from_b: Collection[Key]) -> Inputs:
    """Return A's inputs, with some whole ones and some edits taken from B."""
    a, b = run_pair.inputs
    inputs = {key: value for key, value in a.items() if key not in from_b} | {k: b[k] for k in b if k in from_b}
    made = defaultdict[Key, set[int]](set)
    for key, atom in (which for kind, which in from_b if kind == "edit"):
        made[key].add(atom)
    inputs |= {key: run_pair.diffs[key].apply(atoms) for key, atoms in made.items()}
    return {key: value for key, value in inputs.items() if value is not ABSENT}


def mix(run_pair: RunPair, from_b: Collection[Key]) -> Mix:
    run_a, run_b = run_pair.runs
    from_b = set(from_b) | run_pair.tied if WEIGHTS in from_b else set(from_b) - run_pair.tied
    request = request_of(inputs := mixed_inputs(run_pair, from_b))
    template = hash_of_text(request.template) if request.template else None
    model = replace((run_b if WEIGHTS in from_b else run_a).model, **_of_kind(inputs, "model"), template=template)
    model = replace(model, adapter_name=(run_b if ("model", "adapter") in from_b else run_a).model.adapter_name)
    swapped_sources = {name: source for name, source in run_b.setting_sources.items() if ("setting", name) in from_b}
    numerics = Numerics(**_of_kind(inputs, "numerics"))
    return Mix(
        model,
        replace(numerics, activations="float32") if quantized_at_load(numerics) else numerics,  # they are 8-bit then
        request,
        Settings(**_of_kind(inputs, "setting")),
        run_a.setting_sources | swapped_sources,
        inputs[CHOICE],
        _of_kind(inputs, "forced"),
        _is_overfull(run_pair, inputs, request),
    )
