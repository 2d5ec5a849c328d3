"""Recorded runs as cases."""

import json

import tiny

import tokenglass as tg
from tokenglass.evals.results import open_result


def test_exported_traffic_gives_the_same_runs_again(cli, llama_folder, tmp_path):
    model, turns = (
        tg.load(llama_folder, record=True),
        [{"role": r, "content": "1.10"} for r in ("user", "assistant", "user")],
    )
    runs = [
        model.chat("Café?\r\n", system="Be brief.", max_tokens=6, temperature=0.7, stop=["zz"], tags={"user": "a"}),
        model.chat(turns, documents=[tg.Document("a.md", "007")], max_tokens=5, logit_bias={5: -2.5}),
        model.chat("q", schema={"enum": [1, "x"]}, max_tokens=9),
    ]
    model.complete("raw", max_tokens=1)
    status, out, err = cli("runs", "export", "--cases", "--since", "1h")
    assert status == 0 and "Left out 1 run with a raw prompt" in err
    (cases := tmp_path / "traffic.jsonl").write_text(out, encoding="utf-8")
    result = tg.evaluate(model, cases)
    assert [(c.name, c.score, c.samples[0].digest) for c in result.results()] == [(r.id, 1, r.digest) for r in runs]
    assert json.loads(cli("runs", "export", "--cases", "--tag", "user=a")[1])["tag_user"] == "a"
    assert cli("runs", "export", "--cases", "--tag", "user=b")[0] == 2


def test_traffic_can_be_asked_with_a_new_system_prompt(cli, quiz, tmp_path):
    tg.Store().keep(quiz.chat("Australia", system="Be brief.", temperature=0))
    (cases := tmp_path / "traffic.jsonl").write_text(cli("runs", "export", "--cases")[1])
    command = "eval", cases, "-m", quiz.identity.name, "--system", "The largest."
    assert "--system is not used for 1 case" in cli(*command)[2] and open_result("last").pass_rate == 1
    assert '"Sydney" is not "Canberra"' in cli(*command, "--column", "old_system=system")[1]


def test_a_call_becomes_its_check(table):
    call = '<tool_call>{"name": "tide", "arguments": {"port": "Oban"}}</tool_call>'
    model = table([{"after": "assistant\n", "next": {call: 1}}, {"next": {"<end>": 1}}], chat_template=tiny.CHATML)
    (case,) = tg.cases_from(
        [model.chat("q", tools=[{"type": "function", "function": {"name": "tide", "strict": False}}])]
    )
    assert case["tool_call"] == [{"name": "tide", "arguments": {"port": "Oban"}}]
    assert tg.evaluate(model, [case]).pass_rate == 1
