"""The list of runs, in a real browser."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

import tokenglass as tg
from inspector.world import SAMPLES
from tokenglass.server.options import Options


@pytest.fixture(autouse=True)
def nothing_ticked(page):
    page.goto("about:blank")


def test_runs_arrive_and_are_found_pinned_and_deleted(page, world):
    page.visit("runs")
    page.get_by_role("searchbox").fill("zebras")
    expect(page.get_by_text("No run matches")).to_be_visible()
    store = tg.Store()
    store.keep(short := world.model.complete("On zebras", max_tokens=2, ignore_eos=True))
    other = world.table.chat("More zebras", temperature=0)
    expect(page.locator(".runs strong")).to_have_text(["More zebras", "On zebras"])

    page.get_by_label(f"Pin run {short.id}").click()
    expect(page.get_by_label(f"Pin run {short.id}")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_label(f"Pin run {short.id}")).to_be_focused()
    assert [entry.id for entry in store.runs(pinned=True)] == [short.id]
    page.get_by_label("Stopped by").select_option("end_token")
    expect(page.locator(".runs .id")).to_have_text([other.id])
    page.reload()
    expect(page.locator(".runs .id")).to_have_text([other.id])
    page.get_by_label("Stopped by").select_option("")
    page.get_by_label("Model", exact=True).select_option(label="budget.json")
    expect(page.locator(".runs .id")).to_have_text([other.id])
    page.get_by_label("Model", exact=True).select_option("")

    for run in (other, short):
        page.get_by_label(f"Select run {run.id}").check()
    expect(page.get_by_role("link", name="Compare")).to_have_attribute("href", f"#/why/{short.id}/{other.id}")
    for answer, left in (("Cancel", 2), ("Delete", 0)):
        page.locator(".selection").get_by_role("button", name="Delete").click()
        page.get_by_role("dialog").get_by_role("button", name=answer).click()
        expect(page.locator(".runs li")).to_have_count(left)
        assert len(store.runs("zebras")) == left


def test_the_runs_that_were_asked_about_are_deleted_though_they_leave_the_list(page, world):
    store = tg.Store()
    store.keep(run := world.model.complete("On herons", max_tokens=1))
    store.pin(run.id)
    page.visit("runs?search=herons&pinned=true")
    page.get_by_label(f"Select run {run.id}").check()
    page.locator(".selection").get_by_role("button", name="Delete").click()
    store.unpin(run.id)  # as when newer runs push it off the list
    expect(page.locator(".runs li")).to_have_count(0)
    with page.expect_response("**/runs/delete"):
        page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    assert store.runs("herons") == []


@pytest.fixture
def crowded(page, alone, endless, tmp_path):
    """A list of 120 runs, the oldest by another model. Yields their ids, oldest first, and a way to add one."""
    store, made = tg.Store(tmp_path / "alone"), endless.complete("a", max_tokens=1)
    ids = []

    def add(**changes):
        ids.append(f"{len(ids):012x}"[::-1])
        store.keep(replace(made, id=ids[-1], **changes))

    add(model=replace(made.model, name="old/rare"))
    for _ in range(119):
        add()
    with alone(endless) as url:
        page.visit("runs", url)
        yield ids, add
        page.goto("about:blank")


def test_ticks_outlive_a_search_and_the_filter_knows_every_model(page, crowded):
    ids, _ = crowded
    page.get_by_label(f"Select run {ids[-1]}").check()
    page.get_by_label("Model", exact=True).select_option(label="rare")
    expect(page.locator(".runs .id")).to_have_text(ids[:1])
    page.get_by_label("Model", exact=True).select_option("")
    page.get_by_role("searchbox").fill(ids[7][:8])
    expect(page.locator(".runs .id")).to_have_text([ids[7]])
    page.get_by_label(f"Select run {ids[7]}").check()
    assert set(page.get_by_role("link", name="Compare").get_attribute("href").split("/")[2:]) == {ids[7], ids[-1]}


def test_rows_wait_while_they_are_pointed_at(page, crowded):
    ids, add = crowded
    (row := page.get_by_label(f"Select run {ids[-2]}")).check()
    place = row.bounding_box()
    add()
    expect(page.get_by_role("button", name="Show 1 new run")).to_be_visible()
    assert row.bounding_box() == place
    page.mouse.move(0, 0)
    expect(page.locator(".runs .id").first).to_have_text(ids[-1])
    expect(row).to_be_checked()


def test_back_returns_to_the_place(page, crowded):
    page.get_by_role("button", name="Show more").click()
    (link := page.locator(f'a[data-key="{crowded[0][30]}"]')).scroll_into_view_if_needed()
    place = link.bounding_box()
    link.click()
    expect(page.locator(".trail .id")).to_have_text(crowded[0][30])
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box() == place


def test_delete_is_a_few_keys_away_and_names_its_runs(page, crowded):
    ids, _ = crowded
    page.get_by_label(f"Pin run {ids[-2]}").click()
    expect(page.get_by_label(f"Pin run {ids[-2]}")).to_have_attribute("aria-pressed", "true")
    page.get_by_label(f"Select run {ids[-1]}").focus()
    for key in ("ArrowDown", "Space", *["Tab"] * 5, "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").locator("li")).to_have_text([f"{ids[-2]}pinneda"])


def test_a_trailing_slash_and_an_observed_run(page):
    run = tg.Store().import_file(SAMPLES / "run-2-observed.json")
    page.visit(f"runs/?search={run.id}")
    expect(page.locator(".runs .badge", has_text="observed")).to_have_count(1)


def test_the_header_follows_a_restart_with_recording(page, alone, endless):
    with alone(endless, Options(record=False)) as url:
        page.visit("runs", url)
        expect(page.locator(".served")).to_contain_text("not recording")
        page.route("**/about", lambda route: route.fulfill(json=route.fetch().json() | {"record": True}))
        expect(page.locator(".served")).to_have_text("endless.json")
        page.goto("about:blank")
