import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]
ROOT, PLUGIN = Path(__file__).parents[2], "tokenglass.evals.pytest_plugin"


@pytest.fixture
def suite(pytester, quiz, monkeypatch):
    """Runs a test with this body. `pytester` forgets the modules that a run imports, so they are loaded beforehand."""
    import tokenglass.api.run_models  # noqa: F401

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(body, *flags, decorator=""):
        model = f"tg.load({quiz.identity.name!r})"
        head = f"import pytest, tokenglass as tg\nchat = {model}.chat\n{decorator}\n"
        pytester.makepyfile(test_it=f"{head}def test_it(pin_run{', word' * bool(decorator)}):\n    {body}")
        return pytester.runpytest("-p", PLUGIN, *flags)

    return run


def test_a_changed_run_fails_with_whys_verdict_until_it_is_updated(suite, pytester):
    first = "pin_run(chat('Australia', temperature=0))"
    second = "pin_run(chat('Australia', temperature=0, system='The largest'))"
    suite(first).stdout.fnmatch_lines(["There is no snapshot*--update-runs*", "*1 failed*"])
    suite(first, "--update-runs").assert_outcomes(passed=1)
    pinned = (path := pytester.path / "__runs__" / "test_it" / "test_it.json").read_bytes()
    suite(first).assert_outcomes(passed=1)
    suite(first, "--update-runs")
    suite(second).stdout.fnmatch_lines(['*system*"Canberra" into "Sydney"*', "*cause*system*", "*1 failed*"])
    assert path.read_bytes() == pinned
    suite(second, "--update-runs")
    suite(second).assert_outcomes(passed=1)


def test_matching_by_text_lets_the_inputs_change(suite):
    suite("pin_run(chat('France', temperature=0))", "--update-runs")
    suite("pin_run(chat('France!', temperature=0))").assert_outcomes(failed=1)
    suite("pin_run(chat('France!', temperature=0), match='text')").assert_outcomes(passed=1)


def test_a_run_that_would_flake_is_not_pinned(suite, pytester):
    suite("pin_run(chat('France'))", "--update-runs").stdout.fnmatch_lines(["*seed was chosen at random*"])
    assert not (pytester.path / "__runs__").exists()


def test_every_parameter_and_call_has_its_own_file(suite, pytester):
    body = "pin_run(chat(word, seed=1)); pin_run(chat(word * 2, seed=1))"
    decorator = "@pytest.mark.parametrize('word', ['../a', '..:a', '../A'])"
    suite(body, "--update-runs", decorator=decorator)
    suite(body, decorator=decorator).assert_outcomes(passed=3)
    assert len({path.name.lower() for path in (pytester.path / "__runs__" / "test_it").iterdir()}) == 6


def test_the_entry_point_imports_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["pytest11"] == {"tokenglass": PLUGIN}
    code = f"import sys, pytest; before = set(sys.modules); import {PLUGIN}; print(*sorted(set(sys.modules) - before))"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert imported.split() == ["tokenglass", "tokenglass.evals", PLUGIN]
