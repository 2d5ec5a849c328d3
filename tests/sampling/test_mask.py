import io
import json
import subprocess
import sys

import jsonschema
import pydantic
import pytest
import tiny
from tooling import CALLS, TEMPLATES, TIDE, speaker, tool

import tokenglass as tg
from tokenglass.api.requests import build_request

SMALL = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 3, "maximum": 40},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 2},
    },
    "required": ["n", "tags"],
    "additionalProperties": False,
    "$defs": {"tag": {"type": "string", "pattern": "^[a-cé]{1,3}$"}},
}
SMALL_TOOL = {"type": "function", "function": {"name": "s", "parameters": SMALL}}
YES = {"enum": ["yes"]}


def calls(run):
    return [(call.name, json.loads(call.arguments)) for call in run.reply.tool_calls]


@pytest.fixture
def doubter(tmp_path):
    return speaker(tmp_path, ["Well", " no"], ['"', "no", '"'], ['"', "yes", '"'])


@pytest.mark.parametrize("seed", range(5))
def test_a_random_model_writes_what_the_schema_asks(llama, seed):
    run = llama.complete("x", schema=SMALL, seed=seed, temperature=3, ignore_eos=seed % 2 == 1)
    jsonschema.validate(json.loads(run.text), SMALL)
    assert run.stop_reason == "grammar_end"
    assert tg.replay(run, llama)


def test_the_mask_runs_between_penalties_and_temperature(llama):
    run = llama.chat("x", schema=YES, logit_bias={5: 1}, presence_penalty=1, temperature=0.5, top_k=1)
    assert list(run.steps[0].kept) == ["model", "bias", "penalties", "grammar", "temperature", "top_k"]
    assert json.loads(run.text) == "yes"


def test_the_record_and_each_view_show_where_the_mask_overruled(doubter):
    run = doubter.chat("Hi", schema=YES, seed=1)
    assert (run.text, run.overruled, run.steps[1].kept) == ('"yes"', (0, 1), {"model": 2, "grammar": 1})
    assert "whose best token is no" in str(tg.show(run, 1, model=doubter))
    assert tg.show(run, 2, model=doubter).overruled is None
    assert "the grammar removed the model's best token: 0 and 1" in str(tg.show(run))
    assert "grammar removes it" in str(tg.next_token(doubter, "Hi", schema=YES, tokens="Well"))


def test_whitespace_is_bounded_and_the_answer_ends_with_its_value(table):
    model = table([{"next": {"\n": 0.9, "{": 0.04, "}": 0.03, " ": 0.03}}])
    run = model.complete(">", schema={"type": "object"}, temperature=0)
    assert (json.loads(run.text), run.stop_reason) == ({}, "grammar_end")
    assert run.text.endswith("}")
    assert len(run.text) <= 2 * 34 + 2


def test_a_value_that_could_go_on_ends_with_an_end_token_and_no_sooner(table):
    run = table([{"next": {"<end>": 0.9, "7": 0.1}}]).complete(">", schema={"type": "integer"}, temperature=0)
    assert (run.text, run.stop_reason) == ("7", "end_token")


def test_a_model_with_no_token_that_fits_stops(doubter):
    banned = {doubter.tokenizer.id_of('"'): -float("inf")}
    for run in (doubter.chat("Hi", schema={"type": "null"}), doubter.chat("Hi", schema=YES, logit_bias=banned)):
        assert (run.stop_reason, run.steps) == ("no_continuation", ())


@pytest.mark.parametrize(
    ("inner", "named"),
    [
        ({"type": "string", "pattern": "[a-"}, "pattern at #/properties/a is refused .unclosed character class"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems at #/properties/a is not supported"),
        ({"anyOf": [{"type": "null"}, {"not": {"type": "string"}}]}, "not at #/properties/a/anyOf/1"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf at #/properties/a"),
        ({"$ref": "#/$defs/set"}, r"uniqueItems at #/\$defs/set"),
        ({"$ref": "#/$defs/gone"}, r"\$ref at #/properties/a leads nowhere"),
        ({"$ref": "other.json"}, r"\$ref at #/properties/a points outside"),
        ({"minProperties": 2}, "minProperties at #/properties/a could be met by writing one key twice"),
        ({"type": "text"}, "type at #/properties/a is not valid"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_by_keyword_and_path(llama, inner, named):
    schema = {"properties": {"a": inner}, "$defs": {"set": {"uniqueItems": True}}, "x-guidance": {"lenient": True}}
    with pytest.raises(tg.InputError, match=named):
        llama.prepare(build_request(llama.language, "x", schema=schema), {})


def test_a_misspelt_keyword_is_announced(doubter):
    run = doubter.chat("Hi", schema=YES | {"title": "Yes", "maxlength": 1})
    assert run.notices == ("JSON Schema has no such keyword, so this has no effect: 'maxlength' at #.",)


def test_an_unknown_format_is_no_constraint(doubter):
    run = doubter.chat("Hi", schema={"type": "string", "format": "colour"}, temperature=0)
    assert (run.text, run.notices) == (
        '"no"',
        ("In the schema, the format 'colour' at # is not known, and has no effect.",),
    )


def test_a_schema_that_only_refers_to_itself_is_refused(llama):
    with pytest.raises(tg.InputError, match="no value can begin"):
        llama.chat("x", schema={"$ref": "#"})


def test_what_schema_generators_add_by_habit_is_accepted(table):
    number = {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}
    schema = {"type": "array", "items": number, "uniqueItems": False, "minItems": 1}
    run = table([{"next": {"9": 0.7, "]": 0.2, "[": 0.1}}]).complete(">", schema=schema, temperature=0)
    assert (run.text, run.request.schema) == (f"[{'9' * 18}]", schema)


def test_a_tool_is_refused_likewise_if_it_is_strict(tmp_path):
    model, unique = speaker(tmp_path, ["Hi"]), {"type": "array", "uniqueItems": True}
    with pytest.raises(tg.InputError, match="tool f cannot be enforced: uniqueItems at #/properties/a"):
        model.chat("x", tools=[tool("f", strict=True, a=unique)])
    assert "tool f is enforced in part" in model.chat("x", tools=[tool("f", a=unique)]).notices[-1]
    assert model.chat("x", tools=[tool("f", strict=False, a=unique)]).steps[0].kept == {"model": 1}


def test_wrong_guesses_and_a_starved_cache_leave_the_answer_as_it_is(llama, llama_folder):
    order = llama.prepare(build_request(llama.language, "x", schema=SMALL), {"seed": 3, "temperature": 2})
    alone = llama.start(order).run
    right = [step.id for step in alone.steps]
    for draft in (right, right[:4] + [70] * 9):
        assert llama.start(order, draft=draft).run.steps == alone.steps
    pages = (len(alone.prompt.ids) + len(right)) // 8 + 2
    size = tg.load(llama_folder, page_size=8).engine.cache.shape.bytes
    starved = tg.load(llama_folder, page_size=8, cache_limit_bytes=pages * size)
    runs = [stream.run for stream in [starved.start(order) for _ in range(4)]]
    assert any(run.reuse.recomputed_tokens for run in runs)
    assert all(run.steps == alone.steps for run in runs)


def test_a_branch_is_held_unless_its_forced_token_breaks_the_grammar(llama, caplog):
    run = llama.chat("x", schema=SMALL, seed=1, max_tokens=200)
    before = ["".join(str(step.token) for step in run.steps[:n]) for n in range(len(run.steps))]
    digit = next(n for n, step in enumerate(run.steps) if str(step.token).isdigit() and before[n].rstrip()[-1] == ":")
    held = tg.branch(run, digit, "3", llama)
    jsonschema.validate(json.loads(held.text), SMALL)
    broken = tg.branch(run, digit, "Z", llama, max_tokens=digit + 3)
    assert ["grammar" in step.kept for step in broken.steps[digit : digit + 2]] == [True, False]
    assert f"forced at step {digit} breaks the grammar" in broken.notices[-1] in caplog.text
    assert tg.replay(held, llama)
    assert tg.replay(broken, llama)
    assert [stage.name for stage in tg.show(broken, digit + 1, model=llama).stages] == []


def test_a_prefill_counts_towards_the_schema(llama):
    run = llama.chat("x", schema=SMALL, prefill='{"n": 12, "tags": ["é', seed=1)
    jsonschema.validate(json.loads('{"n": 12, "tags": ["é' + run.text), SMALL)
    with pytest.raises(tg.InputError, match="prefill breaks the schema or the tool choice at 'Sure'"):
        llama.chat("x", schema=SMALL, prefill="Sure")


def test_a_pydantic_model_is_a_schema(llama):
    answer = pydantic.create_model("Answer", __config__={"extra": "forbid"}, sure=(bool, ...))
    assert isinstance(answer.model_validate_json(llama.chat("x", schema=answer, seed=1).text).sure, bool)


@pytest.mark.parametrize("opened", ["", "<think>\n"])
def test_reasoning_is_free_and_the_answer_after_it_is_held(tmp_path, opened):
    thought = ["<think>"] * (not opened) + ["Hm", "</think>", "\n\n"]
    source = tiny.CHATML.replace("assistant\n", f"assistant\n{opened}") + "{# </think> #}"
    answers = [*thought, "No"], [*thought, '"yes"']
    model = speaker(tmp_path, *answers, template=source, control=["</think>"], after=f"assistant\n{opened}")
    reply = model.chat("Hi", schema=YES, temperature=0).reply
    assert (reply.reasoning, reply.content) == ("Hm", '"yes"')


@pytest.mark.parametrize("family", TEMPLATES)
def test_each_family_calls_in_its_own_syntax_and_is_held_to_name_and_schema(tmp_path, family):
    right = CALLS[family]
    wrong = right.replace("tide_height", "tidal"), right.replace('"Oban"', "7")
    answers = [[text[n : n + 3] for n in range(0, len(text), 3)] for text in (*wrong, right)]
    model = speaker(tmp_path, *answers, template=TEMPLATES[family])
    run = model.chat("Hi", tools=[TIDE, SMALL_TOOL], temperature=0)
    assert (calls(run), run.reply.content, len(run.overruled)) == ([("tide_height", {"port": "Oban"})], "", 2)
    assert tg.replay(run, model)
    again = model.chat([*run.request.messages, tg.reply_message(run)], tools=[TIDE], max_tokens=0)
    assert '{"port": "Oban"}' in again.prompt.text


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_random_model_makes_the_call_that_is_required(tmp_path, family):
    model = tg.load(tiny.llama(tmp_path, template=TEMPLATES[family], max_position_embeddings=2000))
    named = {"type": "function", "function": {"name": "s"}}
    for seed, (tools, choice) in enumerate([([SMALL_TOOL], "required"), ([TIDE, SMALL_TOOL], named)]):
        run = model.chat("x", tools=tools, tool_choice=choice, parallel_tool_calls=bool(seed), seed=seed, temperature=3)
        ((name, arguments),) = calls(run)
        jsonschema.validate(arguments, SMALL)
        assert (name, run.reply.content, run.stop_reason) == ("s", "", "grammar_end")


@pytest.mark.parametrize("family", TEMPLATES)
def test_auto_leaves_a_plain_answer_alone(tmp_path, family):
    model = speaker(tmp_path, ["{", '"a"', " <", "tool", " [", "é"], template=TEMPLATES[family])
    run = model.chat("Hi", tools=[TIDE])
    assert (run.text, run.reply, run.overruled, run.stop_reason) == ('{"a" <tool [é', None, (), "end_token")


@pytest.mark.parametrize("family", ["hermes", "llama"])
def test_with_tools_and_a_schema_either_may_be_written(tmp_path, family):
    call, schema = CALLS[family].replace('<|python_tag|>{"type": "function", ', "{"), {"required": ["name"]}
    for text, made in ((call, 1), ('{"name": "Alice"}', 0)):
        run = speaker(tmp_path, list(text), template=TEMPLATES[family]).chat("Hi", tools=[TIDE], schema=schema)
        assert (run.text, len(calls(run) if run.reply else [])) == (text, made)


def test_two_calls_in_a_turn_or_one_if_asked(tmp_path):
    oban = CALLS["hermes"].removeprefix("<tool_call>")
    tokens = ["Looking. ", "<tool_call>", oban, "\n", "<tool_call>", oban.replace("Oban", "Dover")]
    model = speaker(tmp_path, tokens, control=["<tool_call>"])
    run = model.chat("Hi", tools=[TIDE], seed=1)
    assert ([arguments["port"] for _, arguments in calls(run)], run.reply.content) == (["Oban", "Dover"], "Looking.")
    reader = model.prepare(run.request, {"seed": 1}).reader()
    streamed = [delta.id for piece in tokens for delta in reader.push(piece) if delta.id]
    assert streamed == [call.id for call in run.reply.tool_calls]
    assert len(set(streamed)) == 2
    assert len(calls(model.chat("Hi", tools=[TIDE], parallel_tool_calls=False))) == 1
    assert model.chat("Hi", tools=[TIDE], tool_choice="none").reply is None


def test_the_command_takes_a_schema_file_and_the_stepper_shows_the_mask(doubter, tmp_path, cli, monkeypatch):
    path, model = tmp_path / "schema.json", ("-m", doubter.identity.name)
    for saved in (YES, {"type": "json_schema", "json_schema": {"name": "a", "schema": YES}}):
        path.write_text(json.dumps(saved), encoding="utf-16")
        assert cli("run", "Hi", "--schema", path, *model)[:2] == (0, '"yes"\n')
    assert cli("replay", tg.Store().runs()[0].id)[0] == 0
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n\n\n"))
    status, out, err = cli("run", "Hi", "--schema", path, "--step", *model)
    assert (status, out, err.count("The grammar overrules")) == (0, '"yes"\n', 2)


def test_llguidance_is_not_imported_without_a_grammar(doubter):
    code = "import sys, tokenglass as tg; tg.load(sys.argv[1]).chat('Hi'); sys.exit('llguidance' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, doubter.identity.name], check=False).returncode == 0


@pytest.mark.real
def test_a_real_model_is_held_to_a_tool():
    model = tg.load(tiny.SMOL, threads=1)
    tide = tool("tide", port={"enum": ["Oban", "Dover"]})
    run = model.chat("Tide at Oban?", tools=[tide], tool_choice=tide, temperature=0, max_tokens=60)
    assert calls(run) == [("tide", {"port": "Oban"})]
