import tiny

import tokenglass as tg


def shown(run):
    return " ".join(repr(tg.show(run)).split())


def test_show_says_what_the_cache_gave_and_where_the_match_ended(llama_folder):
    model = tg.load(llama_folder)
    cold, other, again = (model.chat(f"Name a {what}.", max_tokens=1) for what in ("river", "lake", "lake"))
    shared = next(n for n, (a, b) in enumerate(zip(cold.prompt.ids, other.prompt.ids, strict=False)) if a != b)
    assert "nothing, since the prompt was new" in shown(cold)
    assert f"{shared} tokens. The match ended at token {shared}, in user, where the prompt differs" in shown(other)
    assert f"{len(again.prompt.ids) - 1} tokens. That is all but the last token" in shown(again)
    assert "The cache is off" in shown(tg.load(llama_folder, prefix_cache_bytes=0).chat("Hi", max_tokens=1))


def test_show_lists_a_dozen_of_the_parts_left_out(llama):
    missing = [tg.Withheld("note", f"note {n}", "text", "no word in common") for n in range(15)]
    run = llama.chat("Hi", left_out=missing, max_tokens=1)
    assert "Left out: note 11 (no word in common) Left out: 3 more" in shown(run)
    assert len(tg.show(run).to_data()["left_out"]) == 15


def test_show_takes_the_reply_apart(table):
    tokens = ["<think>", "Hm", "</think>", "Yes"]
    rules = [
        {"after": before, "next": {token: 1}} for before, token in zip(tokens, [*tokens[1:], "<end>"], strict=True)
    ]
    run = table([*rules, {"next": {"<think>": 1}}]).chat("?")
    assert "Reply, taken apart part text reasoning Hm content Yes" in shown(run)


def test_run_and_show_flag_a_loop(cli, tmp_path):
    path = tiny.table(tmp_path / "t.json", [{"after": "a", "next": {"b": 1}}, {"next": {"a": 1}}])
    flag = 'Loop: from step 0 on, the answer repeats "ab" 10 times.'
    assert flag in cli("run", "b", "--raw", "-m", path, "--max-tokens", 20)[2]
    assert flag in cli("show", "last")[1]
