"""The playground, in a real browser."""

import pytest
from playwright.sync_api import expect

import tokenglass as tg
from inspector.world import printed


def test_the_playground_writes_what_run_writes(page, world, cli):
    page.visit("playground?seed=5&max_tokens=9")
    page.get_by_label("Prompt", exact=True).fill("Go on")
    page.get_by_role("slider", name="Top-k").fill("20")
    page.get_by_role("button", name="Start paused").click()
    flags = "--seed", 5, "--max-tokens", 9, "--top-k", 20, "--no-record", "--json"
    plain = printed(cli, "run", "Go on", "-m", world.model.identity.name, *flags)
    page.get_by_role("button", name="Step", exact=True).click()
    expect(page.get_by_text("step 1, seed 5")).to_be_visible()
    expect(page.locator(".needle")).to_have_text(f"{plain['steps'][1]['draw']:.6f}")
    other = next(one["id"] for one in plain["steps"][1]["top"] if one["id"] != plain["steps"][1]["id"])
    page.locator(f'[data-key="token-{other}"]').click()
    expect(page.locator(".screen .forced")).to_have_count(1)
    page.get_by_role("radio", name="Fast").check()
    page.get_by_role("button", name="Play").click()
    opening = page.get_by_role("link", name="Open the run")
    made = tg.Store().get(opening.get_attribute("href").rpartition("/")[2])
    expect(page.locator(".screen .token")).to_have_count(len(made.steps))
    unforced = world.model.chat("Go on", seed=5, max_tokens=9, top_k=20)
    assert unforced.digest == plain["digest"]
    assert made.digest == tg.branch(unforced, 1, other, world.model).digest
    assert [step.forced for step in made.steps[:3]] == [False, True, False]


def finished(page):
    return tg.Store().get(page.get_by_role("link", name="Open the run").get_attribute("href").rpartition("/")[2])


def send(page, prompt, button="Write"):
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.locator(".screen .sent")).to_contain_text(prompt)


def test_a_chat_simply_goes_on(page, world):
    page.visit("playground?seed=5&max_tokens=3&system=Be+brief.")
    messages = [{"role": "system", "content": "Be brief."}]
    for prompt in ("Name a river.", "Another?", "And a sea?", "A lake?"):
        messages.append({"role": "user", "content": prompt})
        send(page, prompt)
        page.get_by_label("Prompt", exact=True).fill("Typed meanwhile")
        run = finished(page)
        assert run.digest == world.model.chat(messages, seed=5, max_tokens=3).digest
        messages.append(tg.reply_message(run))
        expect(page.get_by_label("Prompt", exact=True)).to_have_value("Typed meanwhile")
        expect(page.get_by_label("System prompt")).to_be_hidden()
        if prompt == "Another?":
            page.reload()
        if prompt == "And a sea?":
            page.get_by_role("link", name="Open the run").click()
            page.get_by_role("link", name="Reply").click()
            page.get_by_label("Seed").fill("5")
            page.get_by_label("Most tokens").fill("3")
    page.get_by_label("Seed").fill("6")
    page.get_by_role("button", name="Write again").click()
    expect(page.get_by_role("link", name="Open the run")).not_to_have_attribute("href", f"#/runs/{run.id}")
    assert finished(page).digest == world.model.chat(messages[:-1], seed=6, max_tokens=3).digest
    page.get_by_role("button", name="New chat").click()
    send(page, "Afresh")
    assert [message["content"] for message in finished(page).request.messages] == ["Afresh"]
    page.get_by_role("button", name="New chat").click()
    page.get_by_role("radio", name="Raw text").check()
    for _ in range(2):
        send(page, "Once upon")
        assert finished(page).request.text == "Once upon"


def test_a_chat_goes_on_from_a_run_with_documents_a_prefill_and_an_ablation(page, world):
    given = {"documents": [tg.Document("tides.txt", "High at six.")], "interventions": [tg.ablate(0, 1)]}
    tg.Store().keep(first := world.model.chat("When?", prefill="At", temperature=0, max_tokens=2, **given))
    page.visit(f"playground?after={first.id}&max_tokens=2")
    send(page, "Sure?")
    run = finished(page)
    assert run.prompt.text.startswith(first.prompt.text + first.text)
    assert run.request.interventions == first.request.interventions


@pytest.fixture
def paused(page):
    page.visit("playground?seed=5&max_tokens=20")
    send(page, "Step by step", "Start paused")
    expect(page.get_by_text("step 0, seed 5")).to_be_visible()
    return page


def stopped(page):
    page.get_by_role("button", name="Stop").click()
    run = finished(page)
    assert page.locator(".screen .token").count() == len(run.steps)
    return run


def undrawn(page):
    return page.locator("tr:not(:has(.badge)) .choice").first


def test_a_click_during_a_step_is_not_forced_at_the_next(paused):
    held = []
    paused.route("**/take", lambda route: held.append(route), times=1)
    paused.get_by_role("button", name="Step", exact=True).click()
    undrawn(paused).click()
    while not held:
        paused.wait_for_timeout(10)
    held[0].continue_()
    expect(paused.get_by_text("Step 0 had been taken already")).to_be_visible()
    assert [step.forced for step in stopped(paused).steps] == [False]


def test_a_double_click_takes_one_token(paused):
    undrawn(paused).dblclick(delay=150)
    expect(paused.get_by_text("step 1, seed 5")).to_be_visible()
    assert [step.forced for step in stopped(paused).steps] == [True]


def test_after_a_lost_response_the_page_has_what_the_run_has(paused):
    def lose(route):
        route.fetch()
        route.abort()

    for count in (1, 2):
        paused.route("**/take", lose, times=1)
        paused.get_by_role("button", name="Step", exact=True).click()
        expect(paused.get_by_role("alert")).to_contain_text("does not answer")
        if count == 1:
            paused.get_by_role("button", name="Step", exact=True).click()
            expect(paused.get_by_text("step 1, seed 5")).to_be_visible()
    assert len(stopped(paused).steps) == 2
    assert all(problem.startswith("Failed to load resource") for problem in paused.problems)
    paused.problems.clear()


@pytest.mark.parametrize("how", ["leave", "close", "again", "message"])
def test_an_unfinished_answer_is_stored_with_its_picks(paused, how):
    before = {entry.id for entry in tg.Store().runs("Step by step")}
    undrawn(paused).click()
    expect(paused.get_by_text("step 1, seed 5")).to_be_visible()
    {
        "leave": lambda: paused.visit("training"),
        "close": lambda: paused.goto("about:blank"),
        "again": paused.get_by_role("button", name="Write again").click,
        "message": lambda: send(paused, "Go on"),
    }[how]()
    for _ in range(3000):
        if new := [e for e in tg.Store().runs("Step by step", stop_reason="cancelled") if e.id not in before]:
            break
        paused.wait_for_timeout(20)
    run = tg.Store().get(new[-1].id)
    assert [step.forced for step in run.steps] == [True]
    if how == "message":
        assert finished(paused).request.messages[1] == tg.reply_message(run)
    elif how == "again":
        assert finished(paused).request.messages == run.request.messages


def test_on_a_phone_the_answer_is_in_sight_and_sliders_stay_under_the_finger(page, world):
    page.set_viewport_size({"width": 360, "height": 640})
    page.visit("playground?seed=5&max_tokens=2")
    send(page, "Hello")
    expect(page.locator(".screen")).to_be_in_viewport(ratio=1)
    finished(page)
    page.visit(f"runs/{world.run.id}/steps/1")
    (slider := page.get_by_role("slider", name="Temperature")).evaluate("e => e.scrollIntoView({block: 'center'})")
    place = slider.bounding_box()
    for value in ("0", "1.35", "0"):
        slider.fill(value)
        expect(page.locator(".funnel li").nth(1)).to_contain_text(f"temperature {value}")
        assert slider.bounding_box() == pytest.approx(place, abs=1)


def test_a_long_prompt_shows_its_end(page):
    page.visit("playground?raw=true&prompt=" + "a%0A" * 40)
    page.get_by_role("button", name="Start paused").click()
    expect(page.get_by_role("button", name="Play")).to_be_focused()
    assert page.locator(".screen").evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2


def test_an_empty_store_offers_examples(page, world, alone, endless):
    with alone(endless) as url:
        page.visit("runs", url)
        page.get_by_role("button", name="Turn up the temperature").click()
        page.get_by_role("button", name="Pause", exact=True).click()
        page.get_by_role("button", name="Step", exact=True).click()
        expect(page.locator(".screen .token").nth(1)).to_be_visible()
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_text("Stopped by cancelled")).to_be_visible()
        written = page.locator(".screen .token").all_text_contents()
        page.get_by_role("link", name="Open the run").click()
        expect(page.locator(".answer .passage a")).to_have_text(written)

        page.visit("playground", url)
        page.get_by_role("button", name="Find what changed an answer").click()
        expect(page.locator(".diff ins")).to_have_text(["250", "750"])
