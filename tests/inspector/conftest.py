import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

import tokenglass as tg
from inspector.world import fill, settled
from tokenglass.inspector.app import with_inspector
from tokenglass.server.app import create_app
from tokenglass.server.running import in_background

ROOT = Path(__file__).parents[2]
PATIENCE = 60_000  # milliseconds, for a machine that is busy with other tests
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu", "--no-proxy-server"]


@pytest.fixture(scope="package")
def world(tmp_path_factory, llama_folder):
    """A server on the tiny Llama, and a home with something for every view. Tests add to it and take nothing away."""
    folder = tmp_path_factory.mktemp("inspector")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKENGLASS_HOME", str(folder / "home"))
        model = tg.load(llama_folder, threads=1)
        made = fill(folder, model)
        app = with_inspector(create_app(model))
    with in_background(app) as url:
        yield SimpleNamespace(**made, url=url, model=model, home=folder / "home")


@pytest.fixture(autouse=True)
def shared_home(private_home, world, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_HOME", str(world.home))


@pytest.fixture
def alone(tmp_path):
    """`with alone(model, options) as url` is a server with an empty store of its own."""
    return lambda model, options=None: in_background(
        with_inspector(create_app(model, options, store=tg.Store(tmp_path / "alone")))
    )


@pytest.fixture
def endless(tmp_path):
    rules = [{"next": {"a": 0.5, "b": 0.5}}]
    return tg.load(tiny.table(tmp_path / "endless.json", rules, context=1_000_000), speculate=False)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip("There is no Chromium. Put one on PATH, or run `playwright install chromium`.")
        expect.set_options(timeout=PATIENCE)
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="package")
def axe(tmp_path_factory):
    """axe-core's source: the copy that `npm ci` installed, or else the same version, installed for this session."""
    folder, script = ROOT, "node_modules/axe-core/axe.min.js"
    if not (folder / script).exists():
        if not (npm := shutil.which("npm")):
            pytest.skip("axe-core comes from npm, which is not installed.")
        version = json.loads((ROOT / "package.json").read_text())["devDependencies"]["axe-core"]
        folder = tmp_path_factory.mktemp("axe")
        subprocess.run([npm, "install", "--ignore-scripts", "--prefix", folder, f"axe-core@{version}"], check=True)
    return (folder / script).read_text(encoding="utf-8")


@pytest.fixture(scope="package")
def tab(browser):
    """One for all tests, since opening a tab costs more than most of them do."""
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE)
        tab = context.new_page()
        tab.problems = []
        tab.on("console", lambda said: said.type in ("error", "warning") and tab.problems.append(said.text))
        tab.on("pageerror", lambda error: tab.problems.append(str(error)))
        yield tab


@pytest.fixture
def page(tab, world):
    """Its test fails on any message in the console that it has not taken out of `page.problems`."""

    def visit(view, url=world.url):
        tab.goto(f"{url}/#/{view}")
        settled(tab)

    tab.visit = visit
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.emulate_media(color_scheme="light")
    tab.mouse.move(0, 0)
    yield tab
    tab.context.set_offline(False)
    tab.unroute_all(behavior="ignoreErrors")
    if tab.url.startswith(world.url):
        visit("nowhere")  # which ends whatever the view was asking for
    problems, tab.problems = tab.problems, []
    assert problems == []
