"""What tokenglass offers to programs, one item a line: Python names, commands, flags, routes and JSON keys.

`python tests/surface.py` prints it. A result is listed under the call that returns it, so its class may be renamed.
"""

import contextlib
import inspect
import io
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from unittest.mock import patch

import endpoints
import talker
import tiny
import typer

import tokenglass as tg
from tokenglass.cli.main import application, invoke
from tokenglass.inspector.app import with_inspector
from tokenglass.server.app import create_app

STORY = Path(__file__).parent.parent / "examples" / "tutorial" / "story.txt"
EXPORTED = [getattr(tg, name) for name in tg.__all__]
INTERNAL_BELOW = ("engine", "tokenizer")  # a model offers these two, and not their parts
NAMED_BY_THE_USER = ("logit_bias", "variables", "types", "parameters", "properties", "schema")


def _parameters(path, function):
    try:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    except ValueError:  # a built-in
        return
    yield f"{path}()"
    for place, p in enumerate(parameters):
        if p.kind is p.VAR_KEYWORD:
            yield f"{path}(**)"
        elif p.kind is p.VAR_POSITIONAL:
            yield f"{path}(*)"
        else:
            yield f"{path}({p.name})"
            if p.kind is not p.KEYWORD_ONLY:
                yield f"{path}({p.name}) is argument {place + 1}"
            if p.default is p.empty:
                yield f"{path}({p.name}) is required"


def _attributes(path, value, deep=True):
    if isinstance(value, list | tuple):
        for item in value:
            yield from _attributes(path, item)
    elif type(value).__module__.startswith("tokenglass"):
        path = type(value).__name__ if type(value) in EXPORTED else path
        for name in (name for name in dir(value) if not name.startswith("_")):
            member = getattr(value, name)
            yield f"{path}.{name}"
            if inspect.ismethod(member):
                yield from _parameters(f"{path}.{name}", member)
            elif deep:
                yield from _attributes(f"{path}.{name}", member, name not in INTERNAL_BELOW)


def _exports():
    for name, value in zip(tg.__all__, EXPORTED, strict=True):
        yield name
        yield from _parameters(name, value)
        if isinstance(value, type):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, BaseException))


def _results(url):
    """Objects from real calls, each under the name of its call."""

    def tide(port: str) -> str:
        return "4.2 metres"

    llama, model, remote = tg.load("llama"), tg.load("talker.json", record=True), tg.connect(url, "mock")
    a, b = (model.chat("Cat?", system=system, temperature=0) for system in ("It is called Miso.", "Be brief."))
    chat = tg.Conversation(model, name="kept", tools=[tide], overflow="summarise", context=1200, temperature=0)
    events = list(chat.stream("Tide?"))
    call = events[0].run
    talker.fill(chat)
    note = tg.Notes().add("The cat is called Miso.")
    return {
        "": [model, remote, chat, chat.toolbox, note, tg.Notes(), tg.Store(), a, call, *chat.runs, remote.chat("Hi")],
        "stream": [model.chat("Cat?", stream=True), tg.Document("a", "b"), tg.Withheld("a", "b", "c", "d")],
        "RemoteModel.chat(stream)": remote.chat("Hi", stream=True),
        "RemoteModel.prepare()": remote.prepare(remote.request("Hi"), {}),
        "Model.prepare()": model.prepare(a.request, {}),
        "Conversation.stream()": events,
        "Toolbox.turn()": chat.toolbox.turn(),
        "Toolbox.run()": chat.toolbox.run(call.reply.tool_calls[0]),
        "Store.runs()": tg.Store().runs(),
        "Store.status()": tg.Store().status(),
        "list_conversations()": tg.list_conversations(),
        "holders()": tg.holders(tg.Store(), "Miso"),
        "evaluate()": tg.evaluate(model, "cases.jsonl", against=tg.evaluate(model, "cases.jsonl", system="in French")),
        "sample()": tg.sample(model, "Toss.", 4, temperature=[0, 1]),
        "beam()": tg.beam(model, "Toss."),
        "bill()": tg.bill("kept", input_price=1),
        "inside()": tg.inside(llama, "abc"),
        "next_token()": tg.next_token(model, "Toss.", top_k=1, tokens=["Tails."]),
        "next_token(remote)": tg.next_token(remote, "Hi"),
        "replay()": tg.replay(a),
        "score()": tg.score(llama, ["abc", "abd"], against=llama),
        "show()": tg.show(a),
        "show(step)": tg.show(a, 0),
        "tokens()": tg.tokens(model, "Cat?"),
        "why(a)": tg.why(a),
        "why(a, b)": tg.why(a, b),
        "why(observed)": tg.why(a, remote.chat("Hi")),
        "train_bpe()": tg.train_bpe(STORY, "pieces", vocab_size=270),
        "train_ngram()": tg.train_ngram(STORY, "counts", held_out=0.1),
        "train_transformer()": tg.train_transformer(STORY, "small", steps=2, layers=1, width=16, explain=True),
    }


def _commands(path, command):
    yield path
    for parameter in command.params:
        names = (*parameter.opts, *parameter.secondary_opts)
        yield from (f"{path} {name}" for name in names)
        if parameter.required:
            yield f"{path} {names[0]} is required"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def _routes(routes):
    for route in routes:
        if inner := getattr(route, "original_router", None):
            yield from _routes(inner.routes)
        else:
            yield from (f"{method} {route.path}" for method in getattr(route, "methods", ["MOUNT"]))


def _keys(path, data):
    if isinstance(data, list):
        for item in data:
            yield from _keys(path, item)
    elif isinstance(data, Mapping):
        for key, value in data.items():
            yield f"{path}.{key}"
            if key not in NAMED_BY_THE_USER:
                yield from _keys(f"{path}.{key}", value)


def _json_commands(url):
    """Each is a name, and a command line that makes sense after those before it."""
    talk, remote, greedy = ["-m", "talker.json"], ["--endpoint", url, "-m", "mock"], ["--temperature", "0"]
    return {
        "run": ["run", "Cat?", *talk, *greedy, "--doc", "cat.txt"],
        "run --quantize": ["run", "abc", "-m", "llama", *greedy, "--max-tokens", "3", "--quantize", "q8"],
        "run llama": ["run", "abc", "-m", "llama", *greedy, "--max-tokens", "3"],
        "show --inside": ["show", "last", "--inside"],
        "why --quantize": ["why", "run --quantize", "last", "-m", "llama"],
        "run counts": ["run", "the keeper", "--raw", "-m", "counts", "--max-tokens", "2"],
        "show --step counts": ["show", "last", "--step", "0"],
        "run --endpoint": ["run", "Hi", *remote],
        "show observed": ["show", "last"],
        "why observed": ["why", "run", "last"],
        "run again": ["run", "Cat?", *talk, *greedy],
        "show": ["show", "last"],
        "show --step": ["show", "last", "--step", "0"],
        "why A B": ["why", "run", "last"],
        "why A": ["why", "run"],
        "replay": ["replay", "last"],
        "branch": ["branch", "last", "0", "Miso."],
        "chat": ["chat", *talk, "--name", "piped"],
        "chat --list": ["chat", "--list"],
        "bill": ["bill", "piped", "--input-price", "1"],
        "chat --delete": ["chat", "--delete", "piped", "--keep-runs"],
        "tokens": ["tokens", "Cat?", *talk],
        "next": ["next", "Toss.", *talk, "--top-k", "1", "--token", "Tails."],
        "next --endpoint": ["next", "Hi", *remote, "--token", "Hel"],
        "score": ["score", "abc", "abd", "-m", "llama", "--against", "llama"],
        "beam": ["beam", "Toss.", *talk],
        "sample": ["sample", "Toss.", *talk, "-n", "4", *greedy],
        "eval before": ["eval", "cases.jsonl", *talk, *greedy, "--system", "in French"],
        "eval": ["eval", "cases.jsonl", *talk, *greedy, "--against", "last"],
        "eval --list": ["eval", "--list"],
        **{f"runs {name}".strip(): ["runs", *name.split()] for name in ("", "list", "cap", "pin last", "unpin last")},
        "runs search": ["runs", "search", "Cat"],
        "runs export": ["runs", "export", "last", "--to", "exported"],
        "runs delete": ["runs", "delete", "last"],
        "runs import": ["runs", "import", "exported"],
        **{f"notes {name}".strip(): ["notes", *name.split()] for name in ("add Miso", "", "list", "correct 2 Miso.")},
        **{f"notes {name}": ["notes", *name.split()] for name in ("expire 2", "erase Miso", "delete 2 --keep-runs")},
        "train bpe": ["train", "bpe", STORY, "--out", "pieces", "--vocab-size", "270", "--force"],
        "train ngram": ["train", "ngram", STORY, "--out", "counts", "--held-out", "0.1", "--force"],
        "train transformer": ["train", "transformer", STORY, "--out", "smaller", "--steps", "2", "--width", "16"],
        "train transformer --explain": ["train", "transformer", STORY, "--explain", "--width", "16"],
        **{f"models {name}".strip(): ["models", *name.split()] for name in ("", "list", "describe llama")},
        **{f"models {name}": ["models", *name.split()] for name in ("describe counts", "pull llama", "remove a/b")},
        "bench": ["bench", "-m", "llama", "--prompt-tokens", "4", "--generated-tokens", "2", "--repeats", "1"],
    }


def _json_keys(url):
    """What a command prints is saved under its name, so that a later one can name it as a run file."""
    for name, arguments in _json_commands(url).items():
        typed, printed = io.TextIOWrapper(io.BytesIO(b"Cat?\n")), io.StringIO()
        with patch("sys.stdin", typed), contextlib.redirect_stdout(printed):
            assert invoke([*map(str, arguments), "--json"]) == 0, name
        Path(name.replace("/", "-")).write_text(printed.getvalue())
        yield from _keys(f"tokenglass {name} --json ", json.loads(printed.getvalue()))


def _cached_model(hub):
    snapshot = hub / "models--a--b" / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (snapshot.parent.parent / "blobs").mkdir()
    tiny.llama(snapshot)


def surface(folder):
    """It works in `folder`, and reads none of the user's runs or models."""
    places = {"TOKENGLASS_HOME": str(folder / "home"), "OLLAMA_MODELS": str(folder / "ollama")}
    hub = patch("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))
    with contextlib.chdir(folder), patch.dict(os.environ, places), hub, endpoints.Mock() as mock:
        mock.replies = [endpoints.says(("Hel", {"Hel": -0.1, "Hi": -2.5}), "lo")]
        Path("llama").mkdir()
        tiny.llama(Path("llama"), hidden_size=64, intermediate_size=64, head_dim=16)
        talker.save(Path("talker.json"))
        _cached_model(folder / "hub")
        Path("cat.txt").write_text("The cat is called Miso. It sleeps all day.")
        cases = [{"prompt": "Greet me.", "contains": "Hello"}, {"prompt": "Toss.", "choices": ["Heads.", "Tails."]}]
        Path("cases.jsonl").write_text("\n".join(map(json.dumps, [cases[0], cases[1] | {"answer": "Heads."}])))
        items = {*_exports(), *_commands("tokenglass", typer.main.get_command(application()))}
        items.update(_routes(with_inspector(create_app(tg.load("talker.json"))).routes))
        for call, result in _results(mock.url).items():
            items.update(_attributes(call, result))
        return items | set(_json_keys(mock.url))


def breaks(released, current):
    """What a program that was written against `released` could no longer count on."""
    required = {item for item in released | current if item.endswith(" is required")}
    gone = released - current - required
    owners = {item: item.removesuffix(" is required").rpartition("(" if "(" in item else " ")[0] for item in required}
    demanded = {item for item in required - released if {owners[item], f"{owners[item]}()"} & released}
    return sorted(gone | demanded)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*sorted(surface(Path(scratch))), sep="\n")
