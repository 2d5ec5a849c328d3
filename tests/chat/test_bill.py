import json
from dataclasses import replace
from os.path import commonprefix

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenglass as tg
from tokenglass.api.requests import build_request
from tokenglass.chat.saved import read_conversation, write_conversation
from tokenglass.prompt.budget import Budget
from tokenglass.prompt.fitting import fit
from tokenglass.prompt.history import Summary

# A chat estimates its cut from the mean framing of a message, which is exact where every role has the same.
EVEN = "{% for m in messages %}[{{ m.role[0] }}]{{ m.content }}|{% endfor %}[a]"
PLAN = {"turns": 10, "tokens_per_turn": 500}
MESSAGES = [{"role": "system", "content": "Be brief, and be kind."}] + [
    {"role": role, "content": f"{chr(65 + n)} {role} " + "x" * (n * 7 % 11)}
    for n in range(14)
    for role in ("user", "assistant")
]


def column(bill, policy, name):
    return [getattr(line, name) for line in bill[policy].turns]


def test_worked_example_8():
    bill = tg.bill(**PLAN, context=4999)
    assert (bill["keep-all"].total.sent, bill.transcript_tokens, bill["keep-all"].total.cost) == (27_500, 5_000, None)
    assert column(bill, "keep-all", "reused") == list(range(0, 5000, 500))
    assert column(bill, "trim", "reused") == [*range(0, 4500, 500), 0]


@pytest.mark.parametrize(("pinned", "fitting"), [(4000, 60), (34_000, 45)])
def test_worked_example_7(pinned, fitting):
    bill = tg.bill(turns=70, tokens_per_turn=2000, system_tokens=pinned, context=128_000, reserve=4000)
    assert column(bill, "trim", "left_out").count(0) == fitting
    assert bill["trim"].turns[fitting].reused == pinned


@pytest.mark.parametrize(
    ("rules", "cost"),
    [
        ({}, 27_500),
        ({"cache_discount": 0.9}, 5000 + 2250),
        ({"cache_discount": 0.9, "cache_write_surcharge": 0.25}, 6250 + 2250),
        # Turns 1 and 2 are too short to cache, and turn 3 is written whole.
        ({"cache_discount": 1, "cache_write_surcharge": 1, "cache_min_prefix": 1024}, 1500 + 2 * 5000),
        ({"cache_discount": 1, "cache_lifetime": 300, "seconds_between": 300}, 5000),
        ({"cache_discount": 1, "cache_write_surcharge": 0.25, "cache_lifetime": 300, "seconds_between": 301}, 34_375),
        ({"reply_tokens": 100, "output_price": 5e6}, 27_500 + 4500 + 5 * 1000),
    ],
)
def test_costs_worked_out_by_hand(rules, cost):
    assert tg.bill(**PLAN, input_price=1e6, **rules)["keep-all"].total.cost == pytest.approx(cost)


def test_a_summary_is_paid_for():
    bill = tg.bill(turns=4, tokens_per_turn=500, context=1500, summary_tokens=100, input_price=1e6, output_price=2e6)
    last = bill["summarise"].turns[-1]
    assert (last.left_out, last.summary_sent, last.summary_output, last.sent) == (1000, 1000, 100, 1100)
    assert last.cost == 1100 + 1000 + 2 * 100


@given(st.integers(1, 40), st.integers(1, 300), st.integers(0, 300), st.integers(0, 500), st.integers(0, 4000))
def test_no_prompt_passes_the_window(turns, asked, reply, system, spare):
    context = system + asked + reply + spare
    bill = tg.bill(turns=turns, tokens_per_turn=asked, reply_tokens=reply, system_tokens=system, context=context)
    for whole, trimmed, summarised in zip(*(policy.turns for policy in bill.policies), strict=True):
        assert trimmed.sent + trimmed.left_out == whole.sent
        assert all(line.reused + line.written == line.sent <= context - reply for line in (trimmed, summarised))


@pytest.mark.parametrize(("policy", "context"), [("keep-all", 10_000), ("trim", 200), ("summarise", 260)])
def test_the_counts_are_those_of_the_prompts_that_a_chat_would_send(table, policy, context):
    model = table([{"next": {"<end>": 1}}], chat_template=EVEN)
    bill = tg.bill(MESSAGES, model=model, context=context, reserve=20)
    summary, before, sent, reused = None, (), [], []

    def summarise(earlier, turns, most):
        return Summary(str(turns[-1].number % 10) * most, turns[-1].number)

    for end in range(2, len(MESSAGES), 2):
        request = build_request(model.language, MESSAGES[:end])
        how = policy.replace("keep-all", "error")
        fitted = fit(request, model.tokenizer, Budget(context, 20), how, summarise=summarise, summary=summary)
        sent.append(len(fitted.prompt.ids))
        reused.append(len(commonprefix([before, fitted.prompt.ids])))  # noqa: RUF071
        summary, before = fitted.summary, fitted.prompt.ids
    assert (column(bill, policy, "sent"), column(bill, policy, "reused")) == (sent, reused)
    assert (bill[policy].total.left_out > 0) == (policy != "keep-all")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (json.dumps(MESSAGES, indent=1), "utf-16"),
        (json.dumps({"model": "other", "messages": MESSAGES}), "utf-8-sig"),
        ("\r\n\r\n".join(map(json.dumps, MESSAGES)), "utf-8"),
    ],
)
def test_files_of_messages(cli, tmp_path, llama, llama_folder, text, encoding):
    (tmp_path / "chat.json").write_bytes(text.encode(encoding))
    out = cli("bill", tmp_path / "chat.json", "-m", llama_folder, "--json")[1]
    assert json.loads(out)["policies"] == json.loads(json.dumps(tg.bill(MESSAGES, model=llama).to_data()["policies"]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "--turns and --tokens-per-turn"),
        ("nothing", "No conversation is named nothing"),
        ("none.json", "Cannot read none.json"),
        ("last --turns 3", "one or the other"),
        ("--turns 10001 --tokens-per-turn 5", "from 1 to 10000"),
        ("--turns 3 --tokens-per-turn 5 --context 4", "budget is 4"),
        ("--turns 3 --tokens-per-turn 5 --input-price nan", "input_price cannot be nan"),
        ("--turns 3 --tokens-per-turn 5 --input-price 1 --cache-discount 90", "0.9 for 90% off"),
        ("--turns 3 --tokens-per-turn 5 --cache-discount 0.9", "needs the input price"),
        ("--turns 3 --tokens-per-turn 5 --cache-lifetime 60", "--seconds-between"),
    ],
)
def test_bad_input(cli, words, cause):
    status, _, err = cli("bill", *words.split())
    assert (status, cause in err) == (2, True)


@pytest.fixture
def talk(tmp_path, table):
    """A saved conversation with a document, and a note that goes with its second question alone."""
    table([{"after": "[a]", "next": {"Yes": 1}}, {"next": {"<end>": 1}}], chat_template=EVEN)
    tg.Notes().add("The gull is called Margaret.")
    model = tg.load(tmp_path / "table.json", record=True)
    chat = tg.Conversation(model, name="talk", system="Be brief.", documents=[tg.Document("d", "Tea")], notes=True)
    return [chat.send(question) for question in ("One?", "A gull?", "Two?", "Three?", "Four?", "Five?")]


def test_a_saved_conversation_is_billed_as_it_was_sent(talk):
    bill, prompts = tg.bill("talk"), [run.prompt.ids for run in talk]
    assert 0 < sum(bool(run.request.notes) for run in talk) < len(talk)
    assert column(bill, "trim", "sent") == [len(ids) for ids in prompts]
    assert column(bill, "trim", "output") == [len(run.steps) for run in talk]
    shared = [len(commonprefix(pair)) for pair in zip([(), *prompts], prompts, strict=False)]  # noqa: RUF071
    assert column(bill, "trim", "reused") == shared

    saved = read_conversation("talk")
    turns = (replace(turn, started=f"2030-01-01T00:{n * n:02}:00+00:00") for n, turn in enumerate(saved.turns))
    write_conversation(replace(saved, turns=tuple(turns)))  # pauses of 1, 3, 5, 7 and 9 minutes
    assert column(tg.bill("last", cache_lifetime=300), "trim", "reused") == [*shared[:4], 0, 0]


def test_a_path_in_a_conversation_file_is_not_opened_unasked(talk, tmp_path):
    file = tmp_path / "home" / "conversations" / "talk.json"
    with pytest.raises(tg.InputError, match="not opened unasked"):
        tg.bill(file)
    assert tg.bill(file, model=tmp_path / "table.json").policies == tg.bill("talk").policies
