"""What the inspector's tests look at, and how they read it off the page."""

import json
from pathlib import Path

import tiny
from playwright.sync_api import expect

import tokenglass as tg
from tokenglass.chat.saved import SavedConversation, SavedTurn, write_conversation
from tokenglass.runs.record import Usage
from tokenglass.train.curve import Check, Curve, Point, known_trainings, write_curve

MARKUP = "</script><!--<img src=x onerror=alert(1)><u>"
SAMPLES = Path(__file__).parents[1] / "samples"


def budget_model(path):
    """It answers with the budget that its prompt holds, after a token of markup."""
    rules = [
        {"after": ".", "next": {"<end>": 1}},
        {"after": "0", "next": {".": 1}},
        {"after": MARKUP, "contains": "is 750", "next": {" 750": 0.9, " 600": 0.1}},
        {"after": MARKUP, "contains": "is 600", "next": {" 600": 0.8, " 750": 0.2}},
        {"after": MARKUP, "next": {" 600": 0.5, " 750": 0.01, " 10": 0.49}},
        {"next": {MARKUP: 0.55, " 10": 0.45}},
    ]
    return tg.load(tiny.table(path, rules, chat_template=tiny.CHATML, control=tiny.CONTROLS[1:]), record=True)


def ask_budget(model, hotel, office):
    texts = {f"{MARKUP}.txt": f"Hotels: {hotel} {MARKUP}", "office.txt": f"Work at home. The budget is {office}. Ask."}
    left_out = [tg.Withheld("history", MARKUP, f"Old {MARKUP}", "over the budget")]
    documents = [tg.Document(*pair) for pair in texts.items()]
    return model.chat(f"Budget? {MARKUP}", documents=documents, left_out=left_out, temperature=0, seed=1)


def fill(folder, llama):
    store, table = tg.Store(), budget_model(folder / "budget.json")
    settings = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "seed": 2**63 + 1, "max_tokens": 12, "ignore_eos": True}
    llama.chat("Name the sea.", system="Be brief, and be kind.", max_tokens=1)  # which the next finds in the cache
    store.keep(run := llama.chat("Name the river.", system="Be brief, and be kind.", **settings))
    store.keep(branch := tg.branch(run, 4, run.steps[4].top[3].id, llama))
    before, after = ask_budget(table, 200, 600), ask_budget(table, 250, 750)

    said = {"role": "user", "content": f"Hello {MARKUP}"}, {"role": "assistant", "content": "Hello to you."}
    turns = tuple(SavedTurn(said, (run.id,), (Usage(90 * n + 80, 85 * n, 13),)) for n in range(3))
    times = dict.fromkeys(("created", "updated"), "2026-01-02T03:04:05+00:00")
    write_conversation(SavedConversation(name="trip", model=llama.identity.name, context=400, turns=turns, **times))
    cases = [{"prompt": f"The budget is {n}. {MARKUP}", "contains": "750"} for n in (750, 600, 7500)]
    earlier = tg.evaluate(table, cases, temperature=0, system="It is 750", record=True)
    evaluation = tg.evaluate(table, cases, temperature=0, record=True, threshold=0.5, against=earlier)
    points, checks = tuple(Point(n, 6 / n, 0.01, 1.0) for n in range(1, 9)), (Check(8, 0.875, 1.25, MARKUP),)
    curve = Curve(started=times["created"], method="scratch", parent=None, steps=8, points=points, checks=checks)
    write_curve(folder / "stories", curve)
    made = {"run": run, "branch": branch, "before": before, "after": after, "table": table}
    return made | {"evaluation": evaluation, "training": known_trainings()[0].id}


def rows(page, name):
    """The texts of a table's cells, row by row. Columns of bars hold none, and are left out."""
    table = page.locator(f'table[aria-label="{name}"]').first
    table.wait_for()
    return table.evaluate(
        "t => [...t.tBodies[0].rows].map(r => [...r.cells].filter(c => !c.matches('.bars')).map(c => c.textContent))"
    )


def printed(cli, *arguments):
    """A command's output, with every stretch of white space as one space."""
    status, out, err = cli(*arguments)
    assert status == 0, err
    return json.loads(out) if "--json" in arguments else " ".join(out.split())


def settled(page):
    page.evaluate("new Promise(requestAnimationFrame)")  # a change of link has been heard by then
    expect(page.locator("main:not([aria-busy]):not(:has(.waiting)) h1")).to_be_visible()
