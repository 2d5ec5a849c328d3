"""What holds for every command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import manual
import pytest
import typer

import tokenglass as tg
from tokenglass.cli.main import application

ROOT = Path(__file__).parents[2]
PAINT = ROOT / "examples" / "paint.json"
TOP = typer.main.get_command(application())


def walk(command, path=()):
    yield path, command
    for name, below in getattr(command, "commands", {}).items():
        if not below.hidden:
            yield from walk(below, (*path, name))


COMMANDS = dict(walk(TOP))
every_command = pytest.mark.parametrize("path", COMMANDS, ids=lambda path: " ".join(path) or "tokenglass")


def flags(command):
    return {name: option for option in command.params for name in option.opts if name.startswith("-")}


def parse(words):
    """Reads a command line as the real one would, and runs nothing. Gives the command's path."""
    path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
    command, rest = COMMANDS[path], words[len(path) :]
    command.make_context("tokenglass", list(rest))
    if hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        raise typer.BadParameter(f"no command {rest[0]}")
    return path


@every_command
def test_help_has_an_example_that_parses(cli, path):
    status, out, err = cli(*path, "--help")
    assert (status, err) == (0, "")
    examples = re.search(r"^ +Examples?:\n((?: +\S.*\n)+)", out, re.MULTILINE)
    assert examples
    used = [parse(words) for line in examples[1].splitlines() for words in manual.calls(line.strip())]
    assert path in [found[: len(path)] for found in used]


@pytest.mark.parametrize("line", ["run hi --tempreature 0", "run", "run hi --seed x", "runs serch x", "why a b c"])
def test_a_stale_example_would_be_noticed(line):
    with pytest.raises(typer.TyperException):
        parse(line.split())


def test_every_command_that_reports_takes_json():
    assert {path for path, command in COMMANDS.items() if "--json" not in flags(command)} == {
        (),
        ("serve",),
        ("train",),
    }


def test_shared_flags_go_together():
    for path, command in COMMANDS.items():
        own = flags(command)
        assert own.get("-m") is own.get("--model"), path
        assert "--endpoint" not in own or {"--key-env", "--timeout", "--offline", "--no-record"} <= own.keys(), path
        assert "--quantize" not in own or {"--revision", "--cache-type", "--adapter"} <= own.keys(), path


@every_command
def test_an_unknown_flag_is_bad_input(cli, path):
    status, out, err = cli(*path, "--no-such-flag")
    assert (status, out) == (2, "")
    assert re.fullmatch(r"error: No such option: --no-such-flag.* See --help\.\n", err)


def test_a_mistyped_command_gets_a_suggestion(cli):
    assert cli("runs", "serch") == (2, "", "error: No such command 'serch'. Did you mean 'search'? See --help.\n")


@pytest.mark.parametrize("group", ["runs", "notes", "models"])
def test_json_ahead_of_a_subcommand_is_refused_alike(cli, group):
    message = f"error: Options go after the command: tokenglass {group} list [OPTIONS].\n"
    assert cli(group, "--json", "list") == (2, "", message)


def test_one_command_takes_the_word_that_the_others_use(cli, tmp_path):
    assert "1 token in" in cli("run", "--raw", "Paint", "-m", PAINT, "--max-tokens", 1)[2]
    assert cli("runs", "export", "last", "--out", tmp_path / "kept")[0] == 0
    assert len(list((tmp_path / "kept").iterdir())) == 1
    deleted = cli("models", "delete", "nobody/nothing")
    assert deleted == cli("models", "remove", "nobody/nothing")
    assert "not in the Hugging Face cache" in deleted[2]


@pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX shell")
def test_a_closed_stdin_is_an_empty_one(llama_folder):
    command = ["sh", "-c", 'exec "$@" <&-', "sh", sys.executable, "-m", "tokenglass", "chat", "-m", llama_folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


# Not pydantic: typer imports it to read an option.
HEAVY = {"torch", "transformers", "ray", "numba", "llvmlite", "llguidance", "fastapi", "uvicorn", "openai"}
HEAVY |= {"prompt_toolkit", "jsonschema", "scipy", "yaml"}
FOR_MODELS = {"numpy", "tokenizers", "huggingface_hub", "jinja2", "gguf"}


def test_commands_that_compute_nothing_import_nothing_heavy(llama_folder):
    """One process serves them all, so those that may import more come later."""
    tg.load(llama_folder, record=True).chat("Hello", max_tokens=2)
    steps = [
        *(([*path, "--help"], HEAVY | FOR_MODELS) for path in COMMANDS),
        (["runs"], HEAVY | FOR_MODELS),
        (["show", "last"], HEAVY | FOR_MODELS),
        (["tokens", "Hello", "-m", str(llama_folder)], HEAVY),
    ]
    script = f"""
import sys
from tokenglass.cli.main import invoke
for words, barred in {steps!r}:
    assert invoke(words) == 0, words
    assert not barred & sys.modules.keys(), (words, barred & sys.modules.keys())
"""
    done = subprocess.run([sys.executable, "-X", "utf8", "-"], input=script, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (["eval", "cases.csv", "--label", "a", "--ray", "--label=b"], "--label"),
        (["run", "hi", "--seed", "1", "--seed", "2"], "--seed"),
        (["run", "hi", "--logit-bias", "1=2", "--logit-bias", "1=3"], "--logit-bias"),
        (["chat", "--notes", "--no-notes"], "--notes"),
        (["runs", "-n", "1", "--limit", "2"], "--limit"),
        (["train", "ngram", "a.txt", "--out", "a", "--out", "b"], "--out"),
    ],
)
def test_an_option_that_takes_one_value_refuses_two(cli, arguments, flag):
    status, _, err = cli(*arguments)
    assert (status, f"{flag} takes one value" in err) == (2, True)


def test_an_option_may_be_repeated_with_the_same_value(cli):
    assert cli("runs", "--json", "-n", "1", "--json", "--limit", "1")[:2] == (0, "[]\n")


def test_patterns_are_expanded_in_paths_and_never_in_a_prompt(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.md", "a.md", "[a].md", "c.txt"):
        Path(name).write_text(f"Text of {name}.")

    def sent(pattern):
        run = json.loads(cli("run", "*.md", "--raw", "--doc", pattern, "-m", PAINT, "--json")[1])
        return run["request"]["text"], [document["name"] for document in run["request"]["documents"]]

    assert sent("?.md") == ("*.md", ["a.md", "b.md"])
    assert sent("[a].md") == ("*.md", ["[a].md"])
    status, _, said = cli("run", "Hi", "--doc", "*.rst", "-m", PAINT)
    assert (status, "*.rst" in said) == (2, True)
    cli("runs", "export", "--all", "--to", "out")
    cli("runs", "delete", "--all", "--yes")
    assert cli("runs", "import", "out/*.json")[0] == 0
    assert len(tg.Store().runs()) == 2
