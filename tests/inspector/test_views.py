"""Each view in a real browser. Its numbers are held against the command line's."""

import re
import subprocess
import sys
from dataclasses import replace

import families
import numpy as np
import pytest
import talker
from playwright.sync_api import expect

import tokenglass as tg
from inspector.world import MARKUP, SAMPLES, ask_budget, printed, rows, settled
from tokenglass.display.drawing import percent
from tokenglass.runs.file import to_json
from tokenglass.text.visible import visible


def load_model(page):
    """The server keeps a model once any test has asked for it."""
    if (button := page.get_by_role("button", name="Load the model")).count():
        button.click()
    expect(page.locator(".verdict")).to_be_visible()


def test_a_long_token_leaves_its_probability_in_sight(page, world):
    page.visit(f"runs/{world.after.id}")
    expect(page.locator(".peek .chip").first).to_have_text(visible(MARKUP))
    assert page.locator(".peek .scroller").evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_a_run(page, world, cli):
    run, said = world.run, printed(cli, "show", world.run.id, "--steps")
    page.visit(f"runs/{run.id}")
    raw, final = re.search(r"exact text: (.*?) from the model, (.*?) with", said).groups()
    expect(page.locator(".figure")).to_have_text([f"{len(run.prompt.ids)} tokens", "12 tokens", raw, "max_tokens"])
    expect(page.locator(".stats")).to_contain_text(f"{final} with these settings")
    expect(page.locator(".settings").first).to_contain_text(f"seed{2**63 + 1} request")
    page.get_by_text("Every step").click()
    listed = rows(page, "Every step")
    assert len(listed) == 12
    for step, token, number, model, after, draw in listed:
        assert re.search(rf"{step} {re.escape(token)} {number} {model} \W*{after} {draw}", said)

    ties = [tie["step"] for tie in printed(cli, "show", run.id, "--json")["near_ties"]]
    marked = page.locator(".passage .tie").evaluate_all("all => all.map(a => Number(a.hash.split('/').at(-1)))")
    assert marked == ties != []
    parts = [text.replace("↵\n", "\n") for text in page.locator(".part-text").all_text_contents()]
    assert "".join(parts) == run.prompt.text
    assert run.usage.cached_tokens > 20
    expect(page.locator(".cached-key")).to_have_text(f"cached {run.usage.cached_tokens}")
    page.get_by_role("radio", name="Tokens").check()
    expect(page.locator(".cut")).to_have_count(len(run.prompt.ids))
    expect(page.locator(".tree ul").first).to_contain_text(f"{world.branch.id}step 4")


def odds_as_printed(view):
    def share(row, name):
        return "\N{EN DASH}" if row["after"][name] is None else percent(row["after"][name])

    def token(row):
        return visible(row["token"] if isinstance(row["token"], str) else tuple(row["token"]))

    return [
        [
            *(str(row["rank"]), token(row) + "drawn" * (row["id"] == view.get("drawn")), str(row["id"])),
            *(f"{row['logit']:.2f}", percent(row["probability"]), *(share(row, s["name"]) for s in view["stages"])),
        ]
        for row in view["top"]
    ]


def test_a_step_and_its_sliders(page, world, cli):
    run = world.run
    page.visit(f"runs/{run.id}/steps/0")
    view = printed(cli, "show", run.id, "--step", 0, "--json")
    assert rows(page, "Best tokens")[:-1] == odds_as_printed(view)
    expect(page.locator(".needle")).to_have_text(f"{view['draw']:.6f}")
    expect(page.locator(".funnel strong")).to_have_text([f"{kept} tokens" for kept in run.steps[0].kept.values()])

    for name, value in {"Temperature": "1.5", "Top-k": "5", "Top-p": "1"}.items():
        page.get_by_role("slider", name=name).fill(value)
    expect(page.locator(".funnel li > .muted")).to_have_text(["model", "temperature 1.5", "top-k 5"])
    page.reload()
    settled(page)
    again = world.model.complete(run.prompt.ids, temperature=1.5, top_k=5, seed=run.settings.seed, max_tokens=1)
    assert rows(page, "Best tokens")[:-1] == odds_as_printed(tg.show(again, 0, model=world.model).to_data())

    page.get_by_role("button", name="Draw 100").click()
    taken = [
        world.model.complete(run.prompt.ids, temperature=1.5, top_k=5, seed=seed, max_tokens=1).steps[0]
        for seed in range(100)
    ]
    tokens = [visible(step.token) for step in taken]
    counted = {visible(s.token): [str(tokens.count(visible(s.token))), f"{100 * s.probability:.1f}"] for s in taken}
    assert {token: counts for token, *counts in rows(page, "Counts of the draws")} == counted
    page.get_by_role("button", name="Back to the run's settings").click()
    expect(page.locator(".funnel li")).to_have_count(4)
    assert rows(page, "Best tokens")[:-1] == odds_as_printed(view)


def test_stepping_keeps_the_place_and_loses_no_press(page, world):
    page.visit(f"runs/{world.run.id}/steps/0")
    page.evaluate("scrollTo(0, 400)")
    for _ in range(7):
        page.keyboard.press("ArrowRight")
    expect(page.locator("h1")).to_contain_text("Step 7")
    settled(page)
    assert page.evaluate("scrollY") == 400


def test_four_stages_fit_and_a_link_with_a_bad_setting_leads_on(page, world):
    page.visit(f"runs/{world.run.id}/steps/0?min_p=0.01")
    expect(page.locator(".funnel li")).to_have_count(5)
    box = page.get_by_role("group", name="Best tokens")
    box.locator(".chip").first.evaluate("chip => chip.textContent = '·internationalisation'")
    assert box.evaluate("box => box.scrollWidth - box.clientWidth") == 0
    page.visit(f"runs/{world.run.id}/steps/1?top_p=2")
    expect(page.locator(".notice")).to_contain_text("top_p cannot be 2")
    expect(page.get_by_role("slider", name="Top-p")).to_have_value("0.9")
    assert ("top_p" in page.url, len(page.problems)) == (False, 1)
    page.problems.clear()


def test_a_branch_states_no_speed_and_a_stop_string_marks_what_was_not_sent(page, world):
    for run, stated in ((world.run, True), (world.branch, False)):
        page.visit(f"runs/{run.id}")
        assert ("tokens a second" in page.locator(".stats").text_content()) == stated
    run = world.table.chat("The budget is 750", temperature=0, stop="50.")
    page.visit(f"runs/{run.id}")
    assert (page.locator(".answer .passage s").all_text_contents(), run.text) == (["50", "."], f"{MARKUP} 7")


def heat(page, title):
    grid = page.locator(f'table.heat[aria-label^="{title}"]')
    grid.wait_for()
    return grid.evaluate("t => [...t.tBodies[0].rows].map(r => [...r.cells].slice(1).map(c => c.textContent))")


def test_a_wide_heat_map_opens_on_the_position_that_was_asked_about(page, world):
    page.set_viewport_size({"width": 500, "height": 3000})
    page.visit(f"runs/{world.run.id}/inside/3")
    row = page.get_by_role("table", name="Logit lens").locator("tbody tr").first
    expect(row.locator("td").last).to_be_in_viewport(ratio=0.9)
    expect(row.locator("th")).to_be_in_viewport(ratio=0.9)
    expect(row.locator("td").first).not_to_be_in_viewport()


def test_heat_maps_and_a_click_that_ablates_a_head(page, world):
    run, model = world.run, world.model
    ids, taken = [*run.prompt.ids, *(step.id for step in run.steps[:3])], run.steps[3].id
    page.visit(f"runs/{run.id}/steps/3")
    page.get_by_role("link", name="Heat maps").click()
    expected = tg.contributions(model, ids, taken).values
    assert np.array(heat(page, "Direct contributions"), float) == pytest.approx(expected, abs=0.0051)
    assert heat(page, "Logit lens") == [list(row) for row in tg.lens(model, ids, start=-16).labels]
    assert np.shape(heat(page, "Attention of layer 1")) == (16, 24)
    page.get_by_label("Head", exact=True).select_option("2")
    heat(page, "Attention of head 1.2")
    page.get_by_role("button", name="ablate head 0.0").focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".ablation h3")).to_contain_text("Without head 1.1")
    made = tg.Store().get(page.locator(".ablation .id").text_content())
    assert (made.parent, made.digest) == (run.id, tg.rerun(run, model, interventions=[tg.ablate(1, 1)]).digest)
    expect(page.locator(".ablation .passage a")).to_have_count(len(made.steps))
    page.get_by_label("Follow a token").fill("x")
    page.get_by_label("Follow a token").press("Enter")
    heat(page, "Logit lens: the probability of x")

    page.visit(f"why/{made.id}/{run.id}")
    page.get_by_role("button", name="Patch B into A").click()
    assert heat(page, "Each head")[1][1] == "100%"
    page.get_by_role("button", name="ablate head 0.3").click()
    expect(page.locator(".ablation h3")).to_contain_text("Without head 0.3")


def test_the_inside_of_a_step(page, world, cli):
    page.visit(f"runs/{world.run.id}/steps/7")
    seen = printed(cli, "show", world.run.id, "--step", 7, "--inside", "--json")
    expect(page.locator(".guesses li > :last-child")).to_have_text(
        [percent(guesses[0]["probability"]) for guesses in seen["guesses"]]
    )
    expect(page.locator(".numbers")).to_contain_text(" ".join(f"{value:.3f}" for value in seen["embedding"][:6]))
    expect(page.locator(".ids .muted")).to_have_text([str(n) for n in seen["ids"][-7:]])
    page.get_by_label("Layer", exact=True).select_option("0")
    page.get_by_label("Head", exact=True).select_option("4")
    best = sorted(enumerate(seen["attention"][0][4][0]), key=lambda pair: -pair[1])[:6]
    cells = page.locator('table[aria-label="Strongest attention"] td.right')
    expect(cells).to_have_text([text for place, weight in best for text in (str(place), percent(weight))])
    assert page.url.endswith("?layer=0&head=4")
    page.get_by_role("button", name="Ablate this head").click()
    expect(page.locator(".ablation h3")).to_contain_text("Without head 0.4")


@pytest.mark.parametrize("smoothing", ["none", "kneser-ney"])
def test_the_counts_behind_a_step(page, cli, alone, tmp_path, monkeypatch, smoothing):
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "alone"))
    (text := tmp_path / "cats.txt").write_text("the cat sees the dog . the cat sees a cow . the cat eats the fish .")
    model = tg.load(tg.train_ngram(text, tmp_path / "counts", order=3, smoothing=smoothing).folder, record=True)
    run = model.complete("the cat", temperature=0, max_tokens=2)
    said = printed(cli, "show", run.id, "--step", 0)
    with alone(model) as url:
        page.visit(f"runs/{run.id}/steps/0", url)
        counted = rows(page, "Counts")
        assert counted[0][:2] == ["·sees", "2/3"]
        headings = page.locator('table[aria-label="Counts"] th').all_text_contents()
        assert " ".join(cell for row in (headings, *counted) for cell in row) in said
        lines = page.locator(".station", has_text="Counts give").locator("li, p").all_text_contents()
        assert len(lines) == (2 if smoothing == "none" else 5) and all(line in said for line in lines)
        page.goto("about:blank")


def test_the_keyboard_leads_from_a_run_to_a_branch(page, world):
    page.visit(f"runs/{world.branch.id}")
    for _ in range(20):
        if not page.locator(".passage :focus").count():
            page.keyboard.press("Tab")
    for key in ("End", "ArrowLeft", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator(".peek h3")).to_have_text("Step 8")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Step 8")
    page.get_by_label("Next step").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("h1")).to_contain_text("Step 9")
    expect(page.get_by_label("Next step")).to_be_focused()

    other = next(one.id for one in world.branch.steps[9].top if one.id != world.branch.steps[9].id)
    page.locator(f'[data-key="token-{other}"]').press("Enter")
    expect(page.locator(".tree ul ul")).to_contain_text("this run")
    made = tg.Store().get(page.url.rpartition("/")[2])
    assert (made.parent, made.digest) == (world.branch.id, tg.branch(world.branch, 9, other, world.model).digest)


def test_why_two_answers_differ(page, world, cli):
    ids = world.before.id, world.after.id
    page.visit(f"why/{ids[0]}/{ids[1]}")
    load_model(page)
    said = printed(cli, "why", *ids, "--json", "--no-record")
    expect(page.locator(".verdict")).to_have_text(said["verdict"])
    findings = {name: finding for finding, name, *_ in rows(page, "Changed inputs")}
    assert [name for name in findings if findings[name] == "cause"] == ["office.txt"] == [said["causes"][0]["name"]]
    expect(page.locator(".diff del")).to_have_text(["200", "600"])
    expect(page.locator(".diff ins")).to_have_text(["250", "750"])
    expect(page.locator(".passage [aria-current]")).to_have_text(["600", "750"])
    experiments = rows(page, "Experiments")
    assert [row[1:3] for row in experiments] == [
        ["flips" if one["flips"] else "no flip", percent(one["probability"])] for one in said["experiments"]
    ]
    assert rows(page, "Whole answers")[0] == ["office.txt", *[f"{said['scores'][0]['shift_into_a']:+.2f}"] * 2]
    page.get_by_label("Focus").fill("750")
    page.get_by_label("Focus").press("Enter")
    focused = printed(cli, "why", *ids, "--focus", "750", "--json", "--no-record")["verdict"]
    expect(page.locator(".verdict")).to_have_text(focused)
    assert focused != said["verdict"]
    page.get_by_role("link", name="Swap A and B").click()
    expect(page.locator(".about .id")).to_have_text(ids[::-1])
    expect(page.get_by_label("Focus")).to_have_value("750")
    expect(page.get_by_role("link", name="Swap A and B")).to_be_focused()
    settled(page)
    page.get_by_role("link", name=(experiment := rows(page, "Experiments")[0][-1])).click()
    expect(page.locator(".trail .id")).to_have_text(experiment)


def test_why_shows_the_edit_that_decides_and_can_ask_about_the_first_fork(page, world, cli):
    texts = f"Hotels cost 200 {MARKUP}.\nThe budget is 600.", f"Hotels cost 250 {MARKUP}.\nThe budget is 750."
    ids = [world.table.chat("Budget?", system=text, temperature=0).id for text in texts]
    page.visit(f"why/{ids[0]}/{ids[1]}")
    load_model(page)
    assert rows(page, "Edits") == [
        ["", "system ", "changed", f"Hotels cost 200 {MARKUP}. Hotels cost 250 {MARKUP}."],
        ["cause", "system ", "changed", "The budget is 600. The budget is 750."],
    ]
    assert rows(page, "Moved words") == [["A", "600", "1", "80.0%", "10.0%"], ["B", "750", "1", "20.0%", "90.0%"]]
    page.get_by_role("link", name="First fork").click()
    expect(page.locator(".verdict")).to_have_text(printed(cli, "why", *ids, "--first-fork", "--json")["verdict"])
    cli("runs", "delete", *ids)


def test_what_one_answer_rests_on(page, world, cli):
    page.visit(f"why/{world.after.id}")
    load_model(page)
    said = printed(cli, "why", world.after.id, "--json", "--no-record")
    expect(page.locator(".verdict")).to_have_text(said["verdict"])
    assert [row[1] for row in rows(page, "Parts left out")] == [f"{part['drop']:+.2f}" for part in said["parts"]]
    shades = page.locator("mark").evaluate_all("all => all.map(m => [m.textContent, m.style.cssText])")
    assert [text for text, shade in shades if shade != "--strength: 0;"] == ["The budget is 750."]


def test_two_tokenizers_side_by_side(page, world, cli):
    names, text = [world.model.identity.name, world.table.identity.name], "the 750 né\n"
    page.visit("tokens")
    page.get_by_label("Tokenizer B").select_option(names[1])
    page.get_by_label("Text", exact=True).fill(text)
    cuts = printed(cli, "tokens", text, "-m", names[0], "-m", names[1], "--json")["tokenizers"]
    for n, cut in enumerate(cuts):
        pieces = page.locator(".pieces").nth(n)
        expect(pieces.locator("b")).to_have_text([str(token["id"]) for token in cut["tokens"]])
        expect(pieces.locator("span")).to_have_text([token["bytes"] for token in cut["tokens"]])
    page.get_by_label("chat template").check()
    expect(page.locator(".pieces bdi").first).to_have_text("<|im_start|>")
    page.get_by_label("Text", exact=True).fill(long := "long text " * 900)
    page.reload()
    expect(page.get_by_label("Text", exact=True)).to_have_value(long)


def test_a_tokenizer_without_a_chat_template_says_so(page, alone, endless):
    with alone(endless) as url:
        page.visit("tokens?chat=true&b=&text=ab", url)
        expect(page.locator(".notice")).to_contain_text("This model has no chat template")


def test_a_conversation(page, world, cli):
    page.visit("conversations")
    page.get_by_role("link", name="trip").click()
    assert [row[2:4] for row in rows(page, "Turns")] == [["80", "0"], ["170", "85"], ["260", "170"]]
    expect(page.locator(".figure")).to_have_text(["3", "510", "50.0%", "39"])
    for label, value in {"Input": "3000", "Output": "9000", "Cache discount": "0.5", "Window": "250"}.items():
        page.get_by_label(label).fill(value)
    flags = "--input-price", 3000, "--output-price", 9000, "--cache-discount", 0.5, "--context", 250
    costs = re.search(r" cost (\S+) (\S+) (\S+)", printed(cli, "bill", "trip", *flags)).groups()
    expect(page.locator(".cost")).to_have_text([f"cost {cost}" for cost in costs])
    page.get_by_label("Cache discount").fill("90")
    expect(page.get_by_role("alert")).to_contain_text("“Cache discount, 0 to 1” cannot be 90")
    page.get_by_label("Cache discount").fill("")
    page.get_by_label("Input").fill("")
    expect(page.get_by_role("alert")).to_contain_text("Give the price of a million input tokens.")
    page.problems.clear()


def test_a_summarised_conversation_and_deleting_its_last_run(page, tmp_path):
    model = tg.load(talker.save(tmp_path / "talker.json"), record=True)
    notes = [tg.Document("rules.txt", "Be kind to all.")]
    chat = tg.Conversation(model, name="long", documents=notes, overflow="summarise", context=400, max_tokens=20)
    while not chat.summary:
        last = chat.send("Tell me more of the walruses, please.")
    page.visit("conversations/long")
    expect(page.locator(".summary")).to_have_text(chat.summary.text)
    expect(page.locator(".badge", has_text="in the summary")).to_have_count(chat.summary.turns)
    sent = sum(tg.Store().get(name).usage.prompt_tokens for name in chat.saved.runs)
    expect(page.locator(".figure").nth(1)).to_have_text(f"{sent:,}")

    before = tg.bill("long", input_price=1, cache_discount=0.9).to_data()
    page.goto("about:blank")
    page.visit(f"runs?search={last.id}")
    page.get_by_label(f"Select run {last.id}").check()
    page.locator(".selection").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("dialog")).to_contain_text("The conversation long keeps its own copy")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No run matches")).to_be_visible()
    assert tg.bill("long", input_price=1, cache_discount=0.9).to_data() == before
    page.visit("conversations/long")
    expect(page.locator(".badge", has_text="deleted")).to_have_count(1)


def test_an_evaluation(page, world):
    result = world.evaluation
    page.visit("evaluations")
    assert [('system "It is 750"' in row[0], row[1] == result.id) for row in rows(page, "Evaluations")] == [
        (False, True),
        (True, False),
    ]
    page.locator(f'a[href$="{result.id}"]').click()
    expect(page.locator(".figure")).to_have_text([percent(result.pass_rate), "3", "2 of 3", "50.0%"])
    expect(page.locator(".stats")).to_contain_text(" to ".join(map(percent, result.interval)))
    assert [row[1:3] for row in rows(page, "Cases that changed")] == [["worse", result.against.flips[0].verdict]]
    page.set_viewport_size({"width": 1280, "height": 400})
    page.get_by_role("link", name="Show failures").scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    page.get_by_role("link", name="Show failures").click()
    expect(page.get_by_role("link", name="Show all")).to_be_focused()
    assert page.evaluate("scrollY") == place > 0
    expect(page.locator('table[aria-label="Cases"] .badge')).to_have_text(["✗ fail"])
    page.locator('table[aria-label="Cases"] a').click()
    expect(page.locator(".trail .id")).to_have_text(next(result.results(failed=True)).samples[0].run)


def test_a_training_run(page, world):
    page.visit("training")
    page.get_by_role("link", name="stories").click()
    expect(page.locator(".figure")).to_have_text(["8 of 8", "0.750", "0.875"])
    points = page.locator(".trained polyline").get_attribute("points").split()
    assert [6 - 0.006 * float(point.split(",")[1]) for point in points] == pytest.approx([6 / n for n in range(1, 9)])


def test_the_list_of_trainings_follows_them(page, world, tmp_path):
    page.visit("training")
    (text := tmp_path / "cats.txt").write_text("the cat sees the dog .")
    tg.train_ngram(text, tmp_path / "counted", order=2)
    expect(page.locator("tr", has_text="counted")).to_contain_text("counting")
    script = "import sys, pathlib; from tokenglass.train.curve import *; "
    script += "write_curve(pathlib.Path(sys.argv[1]), Curve(started='', method='lora', parent=None, steps=9)); input()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "doomed"], stdin=subprocess.PIPE) as training:
        expect(page.locator("tr", has_text="doomed").locator(".badge")).to_have_text("training")
        training.kill()
        expect(page.locator("tr", has_text="doomed").locator(".badge")).to_have_text("stopped")
    page.get_by_role("link", name="counted").click()
    assert ["order", "2"] in rows(page, "Settings")


def test_an_observed_run(page, world, cli):
    run = tg.Store().import_file(SAMPLES / "run-2-observed.json")
    page.visit(f"runs/{run.id}")
    expect(page.locator(".about")).to_contain_text(f"observed at {run.exchange.endpoint}")
    expect(page.locator(".stats")).not_to_contain_text(re.compile("read in|a second"), timeout=1000)
    page.locator(".passage a").first.click()
    expect(page.get_by_text("An endpoint wrote this run")).to_be_visible()
    best = printed(cli, "show", run.id, "--json")["steps"][0]["probability"]
    assert [share for token, share in rows(page, "Recorded alternatives") if token.endswith("taken")] == [percent(best)]
    page.visit(f"why/{run.id}/{world.run.id}")
    expect(page.locator(".verdict")).to_have_text(printed(cli, "why", run.id, world.run.id, "--json")["verdict"])


def test_a_strangers_model_waits_for_a_click(page, world, alone, tmp_path, monkeypatch):
    run = ask_budget(world.table, 1, 600)
    (file := tmp_path / "run.json").write_text(to_json(run))
    monkeypatch.setenv("TOKENGLASS_HOME", str(tmp_path / "alone"))
    tg.Store().import_file(file)
    with alone(None) as url:
        page.visit(f"runs/{run.id}/steps/1", url)
        assert rows(page, "Recorded alternatives") == [["·600taken", "80.0%"], ["·750", "20.0%"]]
        page.get_by_role("button", name="Load the model").click()
        expect(page.get_by_role("alert")).to_contain_text("not opened unasked")
        expect(page.get_by_role("slider")).to_have_count(0)


def test_a_trace_is_drawn_and_an_edited_prompt_is_asked_again(page, world, axe):
    first = world.model.chat(f"Hello {MARKUP}", max_tokens=3, ignore_eos=True, seed=1)
    history = [*first.request.messages, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": "A\r\nB"}]
    store, settings = tg.Store(), {"max_tokens": 4, "temperature": 1.5, "tags": {"user": MARKUP}}
    store.keep(first := replace(first, text="Hi."))
    store.keep(second := world.model.chat(history, **settings))
    page.set_viewport_size({"width": 360, "height": 720})
    page.visit(f"runs/{second.id}")
    expect(page.locator(".timeline .id")).to_have_text([first.id, second.id])
    expect(page.locator(".timeline ul li").first).to_contain_text(MARKUP)
    page.get_by_text("Edit the prompt and rerun").click()
    page.get_by_label("user", exact=True).fill("A\nC")
    page.evaluate(axe)
    assert page.evaluate("axe.run().then((result) => result.violations.map((one) => one.id))") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="Rerun").click()
    expect(page.locator(".tree .badge", has_text="rerun")).to_be_visible()
    again = store.get("last")
    direct = world.model.chat(
        [*history[:-1], {"role": "user", "content": "A\r\nC"}], seed=second.settings.seed, **settings
    )
    assert (again.parent, again.digest) == (second.id, direct.digest)


def test_a_step_of_a_recurrent_model_with_experts(page, alone, tmp_path):
    model = tg.load(families.family("qwen3_5_moe_text", tmp_path / "model"), threads=1)
    tg.Store(tmp_path / "alone").keep(run := model.complete("The rain in", max_tokens=2, ignore_eos=True))
    seen = tg.inside(model, run.prompt.ids)
    with alone(model) as url:
        page.visit(f"runs/{run.id}/steps/0", url)
        listed = [
            [str(n), ", ".join(f"{expert} ({weight:.2f})" for expert, weight in seen.routed(n))] for n in range(4)
        ]
        assert rows(page, "The experts that the token went to") == listed
        expect(page.locator(".attended mark").first).to_be_visible()
        assert page.get_by_label("Layer", exact=True).locator("option").all_text_contents() == ["2"]
        page.goto("about:blank")
