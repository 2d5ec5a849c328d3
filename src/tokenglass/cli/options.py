"""Options that several commands share."""

import glob
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Context, Option

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.files import read_stream
from tokenglass.base.notices import announce

PathT = TypeVar("PathT", str, Path)


def wildcards(paths: list[PathT] | None) -> list[PathT] | None:
    """Expand patterns such as `*.md`, which the shells of Windows leave to the program. A path that exists is kept."""
    found: list[PathT] = []
    for path in paths or ():
        matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))  # noqa: PTH207 (it may be absolute)
        found += [type(path)(match) for match in matches] or [path]
    return found or paths


PromptArgument = Annotated[str, Argument(metavar="PROMPT", help="The text to send, or - to read it from stdin.")]
TextArgument = Annotated[str, Argument(metavar="TEXT", help="A text, or - to read it from stdin.")]
RevisionOption = Annotated[str | None, Option(help="A branch, tag or commit of a hub model.")]
ThreadsOption = Annotated[int | None, Option(help="Never changes a result. [default: the cores available]")]
QuantizeOption = Annotated[str | None, Option(metavar="q8|q4", help="Quantise a float model as it loads.")]
CacheTypeOption = Annotated[
    str | None, Option(metavar="TYPE", help="float32 or float16 keys and values. [default: float16 if quantised]")
]
ActivationsOption = Annotated[
    str | None, Option(metavar="TYPE", help="bfloat16 reads prompts faster on CPUs that have it. [default: float32]")
]
AdapterOption = Annotated[str | None, Option(help="A LoRA adapter: a folder or a hub name.")]
SkipMemoryCheckOption = Annotated[
    bool, Option("--skip-memory-check", help="Go on even if the model is larger than the available memory.")
]
SystemOption = Annotated[str | None, Option(help="A system prompt.")]
ThinkOption = Annotated[
    bool | None, Option("--think/--no-think", help="Turn reasoning on or off. [default: as the chat template has it]")
]
EmbedderOption = Annotated[
    str | None, Option(metavar="MODEL", help="Retrieve by meaning, with this embedding model. [default: by words]")
]
DocOption = Annotated[
    list[str] | None,
    Option(metavar="PATH", callback=wildcards, help="Add a text file or a folder to the prompt. Repeatable."),
]
RunArgument = Annotated[str, Argument(metavar="RUN", help="A run's id or the start of it, last, or a run file.")]
KeyEnvOption = Annotated[
    str | None, Option(metavar="NAME", help="The environment variable that holds the endpoint's key.")
]
TimeoutOption = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Give up when the endpoint is silent this long. [default: 120; serve: 600]"),
]
OfflineOption = Annotated[bool, Option("--offline", help="Play back the endpoint's recorded replies; contact nothing.")]
ContextOption = Annotated[int | None, Option(help="Positions for prompt and answer. [default: all the model has]")]
LimitOption = Annotated[int, Option("--limit", "-n", min=0, max=10**9, help="Show at most this many; 0 shows all.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]

SAMPLER: dict[str, Any] = {
    "temperature": Annotated[float | None, Option(help="0 is greedy; 1 is the model's own distribution.")],
    "top_k": Annotated[int | None, Option(help="Keep this many of the best tokens; 0 keeps all.")],
    "top_p": Annotated[float | None, Option(help="Keep the fewest best tokens that total this probability.")],
    "min_p": Annotated[float | None, Option(help="Keep tokens at least this share as probable as the best.")],
    "logit_bias": Annotated[list[str] | None, Option(metavar="ID=BIAS", help="Add to a token's logit; -inf bans it.")],
    "repetition_penalty": Annotated[float | None, Option(help="Above 1, discourage tokens of the prompt and answer.")],
    "presence_penalty": Annotated[float | None, Option(help="Subtract once from each token in the answer.")],
    "frequency_penalty": Annotated[float | None, Option(help="Subtract for each time a token is in the answer.")],
    "penalty_window": Annotated[int | None, Option(help="Penalties look back this many tokens; 0 is all.")],
}
GENERATION: dict[str, Any] = SAMPLER | {
    "seed": Annotated[int | None, Option(help="Fixes the draws. [default: chosen and recorded]")],
    "max_tokens": Annotated[int | None, Option(help="Stop after this many tokens.")],
    "stop": Annotated[
        list[str] | None, Option(metavar="TEXT", help="Stop at this text; a newline is $'\\n'. Repeatable.")
    ],
    "ignore_eos": Annotated[bool | None, Option("--ignore-eos", help="Write on past the model's end token.")],
    "context": ContextOption,
    "top_logprobs": Annotated[int | None, Option(help="Alternatives to record at each step. [default: 5]")],
}
TemplateOption = Annotated[
    str | None, Option(metavar="FILE", help="Use the Jinja chat template in this file. [default: the model's]")
]
MODEL_HELP = "A hub or Ollama name, folder or file. [default: $TOKENGLASS_MODEL, or SmolLM2-360M-Instruct]"
LOADING: dict[str, Any] = {
    "model": Annotated[str | None, Option("--model", "-m", metavar="MODEL", help=MODEL_HELP)],
    "revision": RevisionOption,
    "quantize": QuantizeOption,
    "cache_type": CacheTypeOption,
    "activations": ActivationsOption,
    "adapter": AdapterOption,
    "template": TemplateOption,
    "draft": Annotated[
        str | None, Option(metavar="MODEL", help="A small model that guesses ahead. Never changes a result.")
    ],
    "threads": ThreadsOption,
    "skip_memory_check": SkipMemoryCheckOption,
}
READING = {name: option for name, option in LOADING.items() if name != "draft"}  # for a command that draws no token
PROMPTING: dict[str, Any] = {
    "raw": Annotated[bool, Option("--raw", help="Continue the text as it is, with no chat template.")],
    "system": SystemOption,
    "think": ThinkOption,
    "doc": DocOption,
    "embedder": EmbedderOption,
}
INTERVENING: dict[str, Any] = {
    "ablate": Annotated[
        list[str] | None, Option(metavar="LAYER.HEAD", help="Zero this head's output at every position. Repeatable.")
    ],
    "steer": Annotated[
        list[str] | None, Option(metavar="FILE", help="Add the vector in this .safetensors or .npy file. Repeatable.")
    ],
    "steer_layer": Annotated[int | None, Option(help="Add it after this layer. [default: as it was saved]")],
    "steer_scale": Annotated[float | None, Option(help="Multiply it by this. [default: as it was saved, or 1]")],
}
TAGGING: dict[str, Any] = {
    "tag": Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Label the runs, for `runs --tag`. Repeatable.")
    ]
}
FILTERS: dict[str, Any] = {
    "tag": Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Keep those with this tag. Repeatable.")],
    "model": Annotated[str | None, Option("--model", "-m", help="Keep those whose model's name holds this text.")],
    "since": Annotated[str | None, Option(metavar="WHEN", help="Keep those since a date, or 30m, 2h or 7d ago.")],
    "stop_reason": Annotated[
        str | None, Option(metavar="REASON", help="Keep those that ended so, such as max_tokens, error or refused.")
    ],
}
REMOTE: dict[str, Any] = {
    "endpoint": Annotated[
        str | None, Option(metavar="URL", help="Ask an OpenAI-compatible endpoint, whose model -m names.")
    ],
    "key_env": KeyEnvOption,
    "timeout": TimeoutOption,
    "offline": OfflineOption,
}


def refuse(why: str, /, **flags: Any) -> None:
    """Raise if any of these options was given. The message is its name, then `why`."""
    for name, value in flags.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} {why}")


def refuse_url(model: str | None) -> None:
    from tokenglass.checkpoints.sources import HUB_HOST

    if model and model.startswith(("http://", "https://")) and not HUB_HOST.match(model):
        raise InputError("-m takes a model's name, path or hub URL. For an endpoint, use --endpoint URL.")


@dataclass(frozen=True)
class ModelChoice:
    """The options in `LOADING` and `REMOTE`, as they were given."""

    model: str | None = None
    revision: str | None = None
    threads: int | None = None
    quantize: str | None = None
    cache_type: str | None = None
    adapter: str | None = None
    template: str | None = None
    skip_memory_check: bool = False
    endpoint: str | None = field(default=None, repr=False)  # it may hold a key
    key_env: str | None = None
    timeout: float | None = None
    offline: bool = False
    activations: str | None = None
    draft: str | None = None

    @property
    def local(self) -> dict[str, Any]:
        """The options for `load`, the model's name apart."""
        return {name: getattr(self, name) for name in LOADING if name != "model"}

    @property
    def remote(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in REMOTE}

    def load(self, **more: Any) -> "tg.Model":
        refuse("is about an endpoint. Add --endpoint URL, or leave it out.", **self.remote)
        refuse_url(self.model)
        return tg.load(self.model, **self.local, **more)

    def open(self, *, record: bool = False, **more: Any) -> "tg.Model | tg.RemoteModel":
        """Load the model with the arguments in `more`, or connect to the endpoint, which ignores them."""
        if self.endpoint is None:
            return self.load(record=record, **more)
        refuse("is for a local model, and has no effect at an endpoint. Leave it out.", **self.local)
        return tg.connect(
            self.endpoint, self.model, key_env=self.key_env, timeout=self.timeout, offline=self.offline, record=record
        )


@dataclass(frozen=True)
class PromptChoice:
    raw: bool
    system: str | None
    think: bool | None
    doc: list[str] | None
    embedder: str | None

    def read(self, threads: int | None = None) -> dict[str, Any]:
        """Read the documents. Returns the arguments for `Model.request`, and any `embedder`, loaded."""
        from tokenglass.api.requests import check_think

        check_think(self.think, raw=self.raw)  # before a model is loaded
        documents = tg.read_documents(self.doc or [])
        given = {"raw": self.raw, "system": self.system, "think": self.think, "documents": documents}
        return (
            given if self.embedder is None else given | {"embedder": tg.load_embedder(self.embedder, threads=threads)}
        )


def _biases(entries: list[str]) -> dict[int, float]:
    try:
        pairs = [(int(token), float(bias)) for token, bias in (entry.split("=") for entry in entries)]
    except ValueError:
        raise InputError("--logit-bias takes a token id and a number, such as --logit-bias 504=-2.5.") from None
    if len(set(pairs)) > len(biases := dict(pairs)):
        raise InputError("--logit-bias takes one value for each token id, and was given two. Keep one of them.")
    return biases


def _settings(logit_bias: list[str] | None = None, **given: Any) -> dict[str, Any]:
    """Return the settings that were given, checked."""
    from tokenglass.sampling.settings import checked

    if any("\\n" in stop for stop in given.get("stop") or ()):
        announce("--stop takes \\n as a backslash and an n. For a newline, write $'\\n' in bash or zsh.")
    return checked(given | {"logit_bias": _biases(logit_bias) if logit_bias else None})


def one_each(flag: str, pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    found = dict(pairs)
    for key in (key for key, value in pairs if found[key] != value):
        raise InputError(f"{flag} takes one value for {key!r:.80}, and was given two. Keep one of them.")
    return found


def _tags(tag: list[str] | None) -> dict[str, str] | None:
    from tokenglass.runs.tags import as_tags

    for given in (given for given in tag or () if "=" not in given[1:]):
        raise InputError(f"--tag cannot be {given!r:.80}. Give a key and a value, such as --tag release=2.1.")
    return as_tags(one_each("--tag", [given.partition("=")[::2] for given in tag or ()]))


def _interventions(
    ablate: list[str] | None, steer: list[str] | None, steer_layer: int | None, steer_scale: float | None
) -> "list[tg.Intervention]":
    if not steer:
        refuse(
            "has no effect without --steer FILE. Add that, or leave it out.",
            steer_layer=steer_layer,
            steer_scale=steer_scale,
        )
    made = []
    for given in ablate or ():
        if not (head := re.fullmatch(r"(-?[0-9]{1,9})\.([0-9]{1,9})", given)):
            raise InputError(
                f"--ablate cannot be {given!r:.80}. Give a layer and a head, each from 0, such as --ablate 9.6."
            )
        made.append(tg.ablate(int(head[1]), int(head[2])))
    return [*made, *(tg.steer(path, steer_layer, scale=steer_scale) for path in steer or ())]


def _filters(tag: list[str] | None, model: str | None, since: str | None, stop_reason: str | None) -> dict[str, Any]:
    """Return the arguments for `Store.runs` that were given."""
    from tokenglass.runs.record import STOPS

    if stop_reason not in (None, *STOPS):
        raise InputError(f"--stop-reason cannot be {stop_reason!r:.80}. Give one of {', '.join(STOPS)}.")
    given = {"tags": _tags(tag), "model_contains": model, "since": since, "stop_reason": stop_reason}
    return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class OptionGroup:
    """Marks a command's parameter that stands for several options, and receives `gather(**their values)`."""

    options: dict[str, Any]
    gather: Callable[..., Any] = _settings


GenerationOptions = Annotated[dict[str, Any], OptionGroup(GENERATION)]
ModelOptions = Annotated[ModelChoice, OptionGroup(READING, ModelChoice)]
AnyModelOptions = Annotated[ModelChoice, OptionGroup(LOADING | REMOTE, ModelChoice)]
PromptOptions = Annotated[PromptChoice, OptionGroup(PROMPTING, PromptChoice)]
InterventionOptions = Annotated[list[Any], OptionGroup(INTERVENING, _interventions)]
TagOptions = Annotated[dict[str, str] | None, OptionGroup(TAGGING, _tags)]
FilterOptions = Annotated[dict[str, Any], OptionGroup(FILTERS, _filters)]


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command as Typer needs it, with each group's options in the place of its parameter."""
    groups, parameters = {}, []
    for p in signature(command).parameters.values():
        group = getattr(p.annotation, "__metadata__", [None])[0]
        if isinstance(group, OptionGroup):
            groups[p.name] = group
            for name, kind in group.options.items():
                default = False if kind.__origin__ is bool else None
                parameters.append(p.replace(name=name, default=default, annotation=kind))
        else:
            parameters.append(p)

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        for into, group in groups.items():
            arguments[into] = group.gather(**{name: arguments.pop(name) for name in group.options})
        command(**arguments)

    gathered.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in parameters}
    return gathered


def called_bare(context: Context) -> bool:
    """Whether a group was given no command. If it was given one, the group's own options are refused."""
    command = context.invoked_subcommand
    if command and any(context.params[p.name or ""] not in (p.default, ()) for p in context.command.params):
        raise InputError(f"Options go after the command: tokenglass {context.info_name} {command} [OPTIONS].")
    return command is None


def forwarded(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a command's `locals()` without --json, for a function that takes its options name for name."""
    return {name: value for name, value in arguments.items() if name != "as_json"}


def names_a_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except (OSError, ValueError):
        return False


def prompt_text(argument: str) -> str:
    return read_stream(sys.stdin.buffer, "Standard input") if argument == "-" else argument
