"""What holds for the page as a whole: access, markup, the policy, the key, failures and the exported file."""

import math
import random

import pytest
from playwright.sync_api import expect

import tokenglass as tg
from inspector.world import MARKUP, printed, rows, settled
from tokenglass.display.drawing import percent
from tokenglass.display.phrases import signed
from tokenglass.server.options import Options
from tokenglass.text.visible import visible, visible_passage

VIEWS = {  # each with whether it shows the markup
    "runs?search=budget": True,
    "runs/{after.id}": True,
    "runs/{run.id}/steps/3": False,
    "runs/{run.id}/inside/3": False,
    "why/{before.id}/{after.id}": True,
    "why/{after.id}": True,
    f"playground?prompt={MARKUP}": True,
    f"tokens?text={MARKUP}": True,
    "conversations/trip?input_price=1": True,
    "evaluations/{evaluation.id}": True,
    "training/{training}": True,
}
FINDINGS = """async (options) => (await axe.run({resultTypes: ["violations"], ...options})).violations
    .map((found) => [found.id, found.impact, found.nodes[0].html, found.nodes[0].failureSummary])"""


def holds_markup_as_text(page):
    assert MARKUP in page.locator("main").text_content()
    assert page.locator("body :is(img, u, script)").count() == 0


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.partition("?")[0])
def test_each_view_is_accessible_fits_a_phone_and_keeps_markup_as_text(page, world, axe, view):
    page.visit(view.format(**vars(world)))
    for name in ("Load the model", "Start paused", "Draw 100"):
        if (button := page.get_by_role("button", name=name)).count():
            button.click()
            settled(page)
    if VIEWS[view]:
        holds_markup_as_text(page)
    if not page.evaluate("'axe' in window"):
        page.evaluate(axe)
    assert page.evaluate(FINDINGS, {}) == []
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate(FINDINGS, {"runOnly": ["color-contrast", "scrollable-region-focusable"]}) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_policy_stops_markup_and_inline_scripts(page):
    page.visit("training")
    write = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    assert page.evaluate(write) == "TypeError"
    assert page.evaluate("() => (document.body.setAttribute('style', 'opacity: 0'), document.body.style.opacity)") == ""
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    assert any("Content Security Policy" in problem for problem in page.problems)
    page.problems.clear()


def test_numbers_and_tokens_are_written_as_in_the_terminal(page):
    source = random.Random(0)
    shares = [n / 1600 for n in range(1601)] + [math.exp(-40 * source.random()) for _ in range(2000)] + [0.9995, 1e-5]
    shifts = [0.125, -0.375, -0.001, 0.0, *(source.uniform(-20, 20) for _ in range(200))]
    tokens = [" a\tb\n", "\r\x1b\x7f\x85", "\u0301e", "\u202e\u200b\xa0\u2028\ufeff", "\U000e0001🙂", "\\n"]
    tokens += [list(source.randbytes(source.randint(1, 5))) for _ in range(500)] + [[32, 240, 159], [195, 169, 195]]
    page.visit("training")
    written = page.evaluate(
        """async ([shares, shifts, tokens]) => {
            const { percent, signed, visible } = await import("/web/format.js");
            return [shares.map(percent), shifts.map(signed), tokens.map(visible)];
        }""",
        [shares, shifts, tokens],
    )
    assert written[0] == [percent(share) for share in shares]
    assert written[1] == [signed(shift) for shift in shifts]
    assert written[2] == [visible(token if isinstance(token, str) else tuple(token)) for token in tokens]


def test_a_prompt_hides_nothing_that_show_reveals(page, world):
    text = " a\u200bb\xa0c\U000e0041\td  e \nf\u2028\r\n  g "
    tg.Store().keep(run := world.model.complete(text, max_tokens=1))
    page.visit(f"runs/{run.id}")
    assert page.locator(".part-text").text_content() == visible_passage(text)
    assert "\\u200b" in visible_passage(text)
    page.get_by_role("radio", name="Tokens").check()
    assert all(mark in page.locator(".part-text").text_content() for mark in ("\\u200b", "\\xa0", "\\U000e0041", "→"))


def test_the_page_asks_for_the_key(page, alone, endless):
    with alone(endless, Options(api_key="sesame")) as url:
        page.goto(url)
        page.get_by_label("API key", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That key was refused. Try again.")
        page.get_by_label("API key", exact=True).fill("sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No runs yet")).to_be_visible()
        page.reload()
        expect(page.get_by_text("No runs yet")).to_be_visible()
        assert "sesame" not in page.url
        page.goto("about:blank")
    assert [" 401 " in problem for problem in page.problems] == [True, True]
    page.problems.clear()


def test_failures_say_what_happened(page, world):
    for view, words in {
        "no/such/view": "No view has this link",
        "runs/%E0%A4": "This link is cut off",
        f"runs/{world.run.id}/steps/12": "has 12 steps",
        "runs/0000000000": "No stored run has an id that starts with 0000000000",
        f"why/{world.run.id}?focus=absent": "does not hold",
    }.items():
        page.visit(view)
        expect(page.get_by_role("alert")).to_contain_text(words)
    page.visit("runs")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert all(problem.startswith("Failed to load resource") for problem in page.problems)
    page.problems.clear()


def test_an_answer_shows_while_it_is_written(page, alone, endless):
    with alone(endless) as url, endless.complete("a", stream=True):
        page.visit("runs", url)
        expect(page.locator(".writing li")).to_contain_text("writing")
        page.goto("about:blank")


def exported(page):
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        "the paths of files and models, tags, and text that was left out"
    )
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save the file").click()
    return saved


def open_file(page, path):
    page.goto("about:blank")
    page.context.set_offline(True)
    page.goto(path.as_uri())
    settled(page)


def test_an_exported_run_opens_with_no_server(page, world, cli, tmp_path):
    page.visit(f"runs/{world.after.id}")
    shown = page.locator(".stats, .answer, .parts, .left-out").all_text_contents()
    saved = exported(page)
    saved.value.save_as(file := tmp_path / saved.value.suggested_filename)
    printed(cli, "show", world.after.id, "--html", tmp_path / "same.html")
    assert file.read_bytes() == (tmp_path / "same.html").read_bytes()

    open_file(page, file)
    assert page.locator(".stats, .answer, .parts, .left-out").all_text_contents() == shown
    holds_markup_as_text(page)
    page.locator(".passage a").nth(1).click()
    expect(page.locator("h1")).to_contain_text("Step 1")
    assert rows(page, "Recorded alternatives") == [["·750taken", "90.0%"], ["·600", "10.0%"]]
    for key, step in (("ArrowRight", 2), ("ArrowLeft", 1)):
        page.keyboard.press(key)
        expect(page.locator("h1")).to_contain_text(f"Step {step}")
    assert page.problems == []
    with page.expect_download() as saved:
        page.get_by_role("button", name=f"Save {world.after.id}.json").click()
    saved.value.save_as(tmp_path / "run.json")
    assert tg.open_run(tmp_path / "run.json") == world.after
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    assert all("Content Security Policy" in problem for problem in page.problems)
    page.problems.clear()


def test_an_exported_comparison(page, world, cli, tmp_path):
    ids = world.run.id, world.branch.id
    page.visit(f"why/{ids[0]}/{ids[1]}")
    saved = exported(page)
    saved.value.save_as(tmp_path / "page.html")
    printed(cli, "show", *ids, "--html", tmp_path / "command.html")
    verdict = printed(cli, "why", *ids, "--json", "--no-record")["verdict"]
    for name in ("page.html", "command.html"):
        open_file(page, tmp_path / name)
        expect(page.locator(".verdict")).to_have_text(verdict)
    page.get_by_role("link", name=ids[1]).first.click()
    expect(page.locator(".passage .forced")).to_have_count(1)
