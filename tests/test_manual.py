"""The manual says what the product does. `manual.py` explains how a page is read."""

import ast
import inspect
import re
import runpy
import shutil
from pathlib import Path

import manual
import pytest
import typer

import tokenglass as tg
from tokenglass.cli.main import application

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REAL = re.compile("SmolLM2-135M|openai-community/gpt2|examples/handbook")
BEYOND_A_TEST = re.compile(r"SmolLM2-(360M|1\.7B)|https?://|\b(curl|pip|tokenglass serve|OpenAI\(|ray\.|tg\.load\(\))")


def blocks_of(page):
    return manual.blocks(page.read_text(encoding="utf-8"))


def to_run(page):
    return [block for block in blocks_of(page) if block.language in ("console", "python") and not block.excuse]


def case(page):
    real = any(REAL.search(block.text) for block in to_run(page))
    return pytest.param(page, id=page.stem, marks=[pytest.mark.real] * real)


def run_console(block, where, ids, monkeypatch):
    for command, shown in manual.commands(block.text):
        assert not BEYOND_A_TEST.search(command), f"{where} needs <!-- not run: REASON --> above it"
        real = re.sub(manual.RUN_ID, lambda match: ids.get(match[0], match[0]), command)
        status, stdout, terminal = manual.execute(real, monkeypatch)
        found = [match for printed in (terminal, stdout) if (match := manual.agrees(shown, printed)) is not None]
        expected = (2,) if "error:" in shown and status == 2 else (0, 1) if shown.strip(". \n") else (0,)
        if not found or status not in expected or (status and "error:" in terminal and "error:" not in shown):
            pytest.fail(f"{where}\n$ {command}\n--- shown\n{shown}--- printed, status {status}\n{terminal}", False)
        ids.update(found[0])


@pytest.mark.skipif(not shutil.which("bash"), reason="the manual's commands are written for bash")
@pytest.mark.parametrize("page", [case(page) for page in PAGES if to_run(page)])
def test_a_page_runs_as_written(page, tmp_path, monkeypatch):
    for folder in ("examples", "tests/samples"):
        shutil.copytree(ROOT / folder, tmp_path / "copy" / folder)
    monkeypatch.chdir(tmp_path / "copy")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("TOKENGLASS_MODEL", "./the default model is too large for a test")
    ids, names = {}, {"__name__": "manual"}
    for block in to_run(page):
        where = f"{page.name}, line {block.line}"
        if block.language == "console":
            run_console(block, where, ids, monkeypatch)
        else:
            assert not BEYOND_A_TEST.search(block.text), f"{where} needs <!-- not run: REASON --> above it"
            exec(compile("\n" * block.line + block.text, page, "exec", dont_inherit=True), names)


def test_the_reference_is_what_the_code_gives():
    pages = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["pages"]()
    assert len(pages) == 5
    for page, text in pages.items():
        assert page.read_text(encoding="utf-8") == text, "Run scripts/write_reference.py."


def unknown_words(words, command):
    """Commands and flags that the command line lacks."""
    values = 0
    for word in words:
        options = {name: p for p in command.params for name in (*p.opts, *p.secondary_opts) if name.startswith("-")}
        flag, equals, _ = word.partition("=")
        if values:
            values -= 1
        elif flag in options:
            values = 0 if equals or options[flag].is_flag else options[flag].nargs
        elif word in getattr(command, "commands", ()):
            command = command.commands[word]
        elif word not in ("--help", "-h") and re.match(
            "--?[a-z]" if not hasattr(command, "commands") else "-|[a-z]", word
        ):
            yield word


def unknown_names(source):
    """Names after `tg.` that are not exported, and keywords that such a function does not take."""
    for node in ast.walk(compile(source, "a block", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
        named = node.func if isinstance(node, ast.Call) else node
        if not (isinstance(named, ast.Attribute) and ast.unparse(named.value) == "tg"):
            continue
        if not hasattr(tg, named.attr):
            yield named.attr
        for keyword in (k.arg for k in getattr(node, "keywords", ()) if k.arg and hasattr(tg, named.attr)):
            try:
                inspect.signature(getattr(tg, named.attr)).bind_partial(**{keyword: None})
            except TypeError:
                yield keyword


@pytest.fixture(scope="module")
def command_line():
    return typer.main.get_command(application())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_block_names_real_commands_flags_and_functions(page, command_line):
    wrong = []
    for block in blocks_of(page):
        scripts = [block.text] * (block.language == "sh")
        if block.language == "console" or block.text.startswith("$ "):
            scripts = [command for command, _ in manual.commands(block.text)]
        found = [w for script in scripts for words in manual.calls(script) for w in unknown_words(words, command_line)]
        found += unknown_names(block.text) if block.language == "python" else ()
        wrong += [f"line {block.line}: {word}" for word in found]
    assert not wrong


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = manual.BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("shown", "printed", "agrees"),
    [
        ("[run 0123456789ab: 3 out at 9.1 tokens/s]", "[run ba9876543210: 3 out at 1,700.5 tokens/s]", True),
        ("[run 0123456789ab: 3 out]", "[run ba9876543210: 4 out]", False),
        ("one two\nthree", "one\ntwo   three\n", True),
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("a ... d", "a b\nc d", False),
        ("30.0%", "30.1%", False),
        ("a", "a\nb", False),
        ("", "a", False),
    ],
)
def test_the_comparison_allows_only_what_may_vary(shown, printed, agrees):
    assert (manual.agrees(shown, printed) is not None) == agrees


def test_stale_flags_and_names_are_noticed(command_line):
    script = (
        "echo a | tokenglass runs serch 'x | y' \\\n  --limit 3\ntokenglass run hi --stop --x --tempreature 0 # --no"
    )
    assert [list(unknown_words(words, command_line)) for words in manual.calls(script)] == [
        ["serch", "x | y"],
        ["--tempreature"],
    ]
    assert set(unknown_names("tg.lode()\ntg.bill(turn=1, turns=2)")) == {"lode", "turn"}
