import json
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.api.fitting import Fitter
from tokenglass.api.requests import build_request
from tokenglass.chat.note_selection import choose_notes
from tokenglass.chat.notes import Note
from tokenglass.prompt.assembly import assemble
from tokenglass.prompt.budget import Budget, budget_for, turns_to_drop
from tokenglass.prompt.fitting import fit, pinned_prompt
from tokenglass.prompt.history import Summary, restored, split_turns, withheld, withheld_turns
from tokenglass.prompt.retrieval.attachments import attach
from tokenglass.runs.record import Request
from tokenglass.text.tokenizer import Tokenizer

BYTES = Tokenizer(tiny.byte_tokenizer().to_str())
WITH_CALLS = tiny.CHATML.replace(
    "{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}(){% endfor %}"
)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*ids, content=""):
    calls = [{"id": n, "type": "function", "function": {"name": "tide", "arguments": {}}} for n in ids]
    return said("assistant", content, tool_calls=calls)


def history(turns, size=30):
    earlier = [said(role, f"{role[0]}{n}".ljust(size, ".")) for n in range(1, turns) for role in ("user", "assistant")]
    return [*earlier, said("user", f"u{turns}".ljust(size, "."))]


def request_of(messages, **more):
    return Request(messages=tuple(messages), template=WITH_CALLS, **more)


def length(request):
    return len(assemble(request, BYTES).prompt.ids)


@pytest.mark.parametrize(("documents", "turns"), [(0, 60), (30_000, 45)])
def test_worked_example_7(documents, turns):
    """Every size includes what the template and the headings add: 8 tokens around a user's message, and so on."""

    def conversation(count):
        turn = [said("user", "x" * (1000 - 8)), said("assistant", "x" * (1000 - 13))]
        return request_of(
            [said("system", "s" * (3000 - 10)), *turn * (count - 1), said("user", "x" * (2000 - 8 - 11))],
            notes=(tg.Document("note 1", "n" * (1000 - 14)),),
            documents=(tg.Document("d", "d" * (documents - 14)),) * bool(documents),
        )

    budget = Budget(128_000, 4000)
    full = fit(conversation(turns), BYTES, budget, "trim")
    assert (full.dropped, len(full.prompt.ids)) == (0, 124_000)
    with pytest.raises(tg.ContextLengthError, match=r"has 126,000 tokens, and the budget is 124,000"):
        fit(conversation(turns + 1), BYTES, budget, "error")
    over = fit(conversation(turns + 1), BYTES, budget, "trim")
    assert over.prompt.left_out[0].name == "turn 1 (user)"
    assert {"system", "note 1"} <= {part.name for part in over.prompt.parts}


def test_cuts_are_few_so_most_prompts_begin_with_the_one_before():
    prompts = [fit(request_of(history(n)), BYTES, Budget(1200, 200), "trim").prompt.ids for n in range(1, 101)]
    kept = sum(after[: len(before)] == before for before, after in pairwise(prompts))
    assert kept >= 80
    assert min(map(len, prompts[20:])) > 1000 / 3


def test_a_long_question_keeps_the_turn_before_it_if_that_fits():
    assert turns_to_drop([10] * 20 + [985], 1000) == 19
    assert turns_to_drop([10] * 20 + [995], 1000) == 20


def test_the_reserve():
    assert [budget_for(*given).reserve for given in [(8192,), (400,), (400, 50), (400, 999), (400, 50, 0)]] == [
        *(1024, 100, 50, 200, 0)
    ]
    with pytest.raises(tg.InputError, match="reserve cannot be 400"):
        budget_for(400, None, 400)


@pytest.mark.parametrize("policy", ["error", "trim"])
def test_pinned_parts_that_cannot_fit_are_listed(policy):
    request = request_of([said("system", "s" * 300), *history(3)], documents=(tg.Document("d", "d" * 100),))
    with pytest.raises(tg.ContextLengthError, match=r"never trimmed .*\(system prompt 300, documents 112, .*is 350"):
        fit(request, BYTES, Budget(400, 50), policy)


def test_a_message_between_a_call_and_its_result_begins_no_turn():
    messages = [said("user", "a"), calling("1"), said("user", "b"), said("tool", "c", tool_call_id="1"), *history(2)]
    assert [len(turn.messages) for turn in split_turns(messages)] == [4, 2, 1]


def test_a_turn_that_was_left_out_can_be_put_together_again():
    results = [said("tool", "4 m", tool_call_id=n) for n in "12"]
    messages = [said("user", "a"), calling("1", "2", content="Wait."), *results, calling("3"), said("assistant", "")]
    [(number, items)] = withheld_turns(withheld(split_turns(messages), "why not")).items()
    assert (number, restored(items)) == (1, messages)


TEXT = st.text("xé 🦦<|im_end|>\n", max_size=40)


@st.composite
def conversations(draw):
    """Every text opens with a number of its own."""
    messages = []
    for turn in range(draw(st.integers(1, 14))):
        messages += [said("system", "")] * (draw(st.integers(0, 7)) == 0 or (turn == 0 and draw(st.booleans())))
        messages.append(said("user", ""))
        if draw(st.integers(0, 3)) == 0:
            messages += [calling(str(turn)), *[said("user", "")] * draw(st.booleans())]
            messages.append(said("tool", "", tool_call_id=str(turn)))
        messages.append(said("assistant", ""))
    texts = [m if "tool_calls" in m else m | {"content": f"#{n}#{draw(TEXT)}"} for n, m in enumerate(messages[:-1])]
    attached = st.lists(TEXT, max_size=2).map(lambda texts: tuple(tg.Document(f"d{n}", t) for n, t in enumerate(texts)))
    return request_of(texts, documents=draw(attached), notes=draw(attached))


@settings(max_examples=80)
@given(conversations(), st.integers(60, 900), st.sampled_from(["error", "trim", "summarise"]), st.integers(0, 3))
def test_a_prompt_keeps_its_budget_and_its_pinned_parts_and_accounts_for_all(request, limit, policy, wordiness):
    def summarise(earlier, turns, most):
        assert turns[0].number == (earlier.turns if earlier else 0) + 1
        return Summary("z" * most * wordiness, turns[-1].number)

    try:
        fitted = fit(request, BYTES, Budget(limit + 10, 10), policy, summarise=summarise)
    except tg.ContextLengthError:
        assert (length(request) if policy == "error" else len(pinned_prompt(request, BYTES).ids)) > limit
        return
    assert fitted.prompt == assemble(fitted.request, BYTES).prompt
    assert len(fitted.prompt.ids) <= limit
    assert bool(fitted.dropped) == bool(fitted.notices) == (length(request) > limit)

    question = [m for m in request.messages if m["role"] == "user"][-1]
    pinned = [m["content"] for m in request.messages if m["role"] == "system" or m is question]
    assert all(text in fitted.prompt.text for text in (*pinned, *(d.text for d in request.documents + request.notes)))

    sent = [m for m in fitted.request.messages if m not in (fitted.summary.messages if fitted.summary else ())]
    left_out = [item.text for item in fitted.request.left_out if item.name != "summary"]

    def texts(messages):
        return [json.dumps(m["tool_calls"]) if "tool_calls" in m else m["content"] for m in messages]

    assert Counter(texts(sent) + left_out) == Counter(texts(request.messages))
    assert sent == [m for m in request.messages if m in sent]
    assert [c["id"] for m in sent for c in m.get("tool_calls", ())] == [
        m["tool_call_id"] for m in sent if m["role"] == "tool"
    ]


PROSE = st.lists(st.sampled_from(["tide ", "wind.\n", "\n\n", "🦦", "<|im_end|>"]), min_size=1, max_size=150).map(
    "".join
)


@settings(max_examples=40)
@given(st.lists(PROSE, max_size=2), st.lists(PROSE, max_size=4), st.integers(1, 6), st.integers(40, 1500))
def test_documents_and_notes_of_any_size_are_chosen_so_as_to_fit(texts, remarks, turns, limit):
    documents = [tg.Document(f"d{n}", text) for n, text in enumerate(texts)]
    notes = [Note(n, text, "", None, n == 1, ()) for n, text in enumerate(remarks, 1)]
    request, budget = request_of([*history(turns)[:-1], said("user", "The tide?")]), Budget(limit, 0)
    fitted = fit(
        attach(request, BYTES, limit, documents, partial(choose_notes, notes), turn=True)[0], BYTES, budget, "trim"
    )
    assert len(fitted.prompt.ids) <= limit
    for source, sent, offered in (
        ("document", fitted.request.documents, texts),
        ("note", fitted.request.notes, remarks),
    ):
        unsent = [item for item in fitted.request.left_out if item.source == source]
        assert Counter("".join(item.text for item in (*sent, *unsent))) == Counter("".join(offered))
        assert all(item.text in fitted.prompt.text for item in sent)


@pytest.fixture
def summariser(table):
    rules = [
        {"after": "assistant\n", "contains": "conversation above", "next": {"Gist.": 1}},
        {"after": "assistant\n", "next": {"Fine.": 1}},
        {"next": {"<end>": 1}},
    ]
    model = table(rules, chat_template=tiny.CHATML, control=tiny.CONTROLS, context=500)
    model.on_run = (runs := []).append
    return model, runs


def test_a_history_of_several_windows_is_read_whole_and_summarised_once(summariser):
    (model, runs), messages = summariser, history(20)
    fitter, request = Fitter(model), build_request(model.language, messages)
    order, fitted = fitter.prepare(request, {}, "summarize")
    assert fitted.summary == Summary("Gist.", fitted.dropped, tuple(run.id for run in runs))
    assert len(runs) > 2
    assert all("Earlier: Gist." in run.prompt.text for run in runs[1:])
    assert all(any(m["content"] in run.prompt.text for run in runs) for m in messages[: 2 * fitted.dropped])
    assert order.notices == (
        f"Turns 1 to {fitted.dropped} were replaced by a summary, to fit the window of 500 tokens.",
    )
    assert {item.reason for item in order.prompt.left_out} == {"replaced by the summary"}

    assert fitter.prepare(request, {}, "summarise")[1] == fitted
    assert len(runs) == len(fitted.summary.runs)
    assert replace(Fitter(model).prepare(request, {}, "summarise")[1], summary=fitted.summary) == fitted


def test_a_history_too_long_to_summarise_is_refused_before_any_run(summariser):
    model, runs = summariser
    with pytest.raises(tg.ContextLengthError, match="too small to summarise"):
        Fitter(model).prepare(build_request(model.language, history(400)), {}, "summarise")
    assert runs == []


def thinker(table, opening, after_thought):
    """A model that reasons without end, unless its answer begins with a closed thought."""
    rules = [
        {"after": "assistant\n", "next": {"<think>": 1}},
        {"after": "</think>\n\n", "next": {after_thought: 1}},
        {"after": "Gist.", "next": {"<end>": 1}},
        {"next": {"Hm. ": 1}},
    ]
    source = tiny.CHATML.replace("assistant\n", f"assistant\n{opening}")
    return table(rules, chat_template=source, control=tiny.CONTROLS, context=500)


@pytest.mark.parametrize("opening", ["{{ '<think>\\n' }}", ""])
def test_a_model_that_always_reasons_still_writes_a_summary(table, opening):
    model = thinker(table, opening, "Gist.")
    model.on_run = (runs := []).append
    assert Fitter(model).prepare(build_request(model.language, history(20)), {}, "summarise")[1].summary.text == "Gist."
    assert sum(run.text != "Gist." for run in runs) == (not opening)
    assert runs[-1].prompt.text.endswith("assistant\n<think>\n\n</think>\n\n")


def test_an_empty_summary_never_replaces_turns(table):
    model = thinker(table, "{{ '<think>\\n' }}", "<end>")
    with pytest.raises(tg.InputError, match=r"could not be summarised: the model gave an empty answer .* trim"):
        Fitter(model).prepare(build_request(model.language, history(20)), {}, "summarise")
