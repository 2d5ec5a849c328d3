import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import progress_bar, tell, write_report

if TYPE_CHECKING:
    from tokenglass.train.curve import Check, Point

app = Typer(name="train")

Files = Annotated[
    list[Path], Argument(metavar="FILE...", callback=options.wildcards, help="Text files, or JSON Lines (.jsonl).")
]
Out = Annotated[Path, Option(metavar="FOLDER", help="The folder to write to.")]
Force = Annotated[bool, Option("--force", help="Replace a model or tokenizer that is in that folder.")]
Lines = Annotated[bool, Option("--lines", help="Learn each line as a sequence of its own, with a start and an end.")]
VocabSize = Annotated[int | None, Option(help="The most tokens to learn. [default: 1024 for bpe; every word]")]
TOKENIZER = "words or bpe, to learn one from the text; or a tokenizer's folder, or a model."


@app.callback(invoke_without_command=True)
def overview(context: Context) -> None:
    """Make a tokenizer, a count model or a transformer from your own text.

    \b
    Example:
      tokenglass train ngram book.txt --order 3 --out counts
      tokenglass run "It was" --raw -m counts
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def bpe(
    files: Files,
    out: Out,
    vocab_size: Annotated[int, Option(help="Tokens in all: 256 bytes, the merges, <bos> and <eos>.")] = 1024,
    top: Annotated[int, Option(help="How many of the earliest merges to list.")] = 20,
    force: Force = False,
    as_json: options.JsonOption = False,
) -> None:
    """Learn a byte-level BPE tokenizer, and show its merges.

    \b
    Example:
      tokenglass train bpe book.txt --vocab-size 2000 --out pieces
      tokenglass tokens "It was a dark night" -m pieces
    """
    write_report(tg.train_bpe(**options.forwarded(locals())), as_json)


@app.command()
def ngram(
    files: Files,
    out: Out,
    order: Annotated[int, Option(help="The length of what is counted: 3 predicts a token from the two before.")] = 3,
    smoothing: Annotated[str, Option(metavar="KIND", help="none, backoff, interpolate or kneser-ney.")] = "none",
    tokenizer: Annotated[str, Option(help=TOKENIZER)] = "words",
    vocab_size: VocabSize = None,
    lines: Lines = False,
    held_out: Annotated[float, Option(metavar="SHARE", help="Keep this share of the text to test on.")] = 0.0,
    force: Force = False,
    as_json: options.JsonOption = False,
) -> None:
    """Make a model that counts what follows each few words or tokens.

    \b
    Example:
      tokenglass train ngram book.txt --order 3 --out counts
      tokenglass run "It was" --raw -m counts
      tokenglass show last --step 0
    """
    write_report(tg.train_ngram(**options.forwarded(locals())), as_json)


def _show(bar: Callable[..., None], point: "Point", steps: int, check: "Check | None") -> None:
    """Move the bar, and print a line for each test with its sample."""
    bar(point.step, steps, f"loss {point.loss:.3f}")
    if check:
        held_out = "" if check.loss is None else f", held out {check.loss:.3f}"
        tell(f"step {point.step:{len(str(steps))}}/{steps}: loss {point.loss:.3f}{held_out}  | {check.sample}")


@app.command()
def transformer(
    files: Files,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="The folder for the checkpoint.")] = None,
    parent: Annotated[
        str | None,
        Option("--from", "--model", "-m", metavar="MODEL", help="Start from this model. [default: from scratch]"),
    ] = None,
    revision: options.RevisionOption = None,
    lora: Annotated[bool, Option("--lora", help="Freeze that model, and learn a small change to each matrix.")] = False,
    rank: Annotated[int | None, Option(help="The rank of that change. [default: 8]")] = None,
    tokenizer: Annotated[str | None, Option(help=f"{TOKENIZER} [default: bpe]")] = None,
    vocab_size: VocabSize = None,
    layers: Annotated[int | None, Option(help="Of a new model. [default: 4]")] = None,
    width: Annotated[int | None, Option(help="Of a new model. [default: 128]")] = None,
    heads: Annotated[int | None, Option(help="Of a new model. [default: 4]")] = None,
    lines: Lines = False,
    context: Annotated[int | None, Option(help="Positions in an example. [default: 256, or the longest line]")] = None,
    batch_size: Annotated[int | None, Option(help="Examples in a step. [default: 8]")] = None,
    steps: Annotated[int | None, Option(help="[default: 12 passes, or 3 with --from; at most 1000]")] = None,
    learning_rate: Annotated[float | None, Option(help="The highest. [default: 4e-3; in full 5e-5; LoRA 5e-4]")] = None,
    warmup: Annotated[int | None, Option(help="Steps to reach it. [default: a tenth, at most 100]")] = None,
    weight_decay: Annotated[float | None, Option(help="[default: 0.4, or 0 with --from]")] = None,
    clip: Annotated[float | None, Option(help="A longer gradient is scaled down to this. [default: 1]")] = None,
    held_out: Annotated[float | None, Option(metavar="SHARE", help="Kept to test on. [default: up to 0.1]")] = None,
    seed: Annotated[int | None, Option(help="Fixes the initial weights and the data's order. [default: 0]")] = None,
    threads: Annotated[
        int | None, Option(help="May change the weights' last bits. [default: the cores available]")
    ] = None,
    save_every: Annotated[int | None, Option(metavar="STEPS", help="[default: at each test, if that is cheap]")] = None,
    explain: Annotated[bool, Option("--explain", help="Explain one step. Without --out, stop after it.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on from the last saved step.")] = False,
    force: Force = False,
    as_json: options.JsonOption = False,
) -> None:
    """Train a small transformer, or tune a model that exists. Needs the train extra.

    In JSON Lines, each line is {"messages": [...]}, and the loss is on the assistant's tokens.

    \b
    Examples:
      tokenglass train transformer book.txt --out small
      tokenglass train transformer book.txt --explain
      tokenglass train transformer chats.jsonl --from HuggingFaceTB/SmolLM2-135M-Instruct --lora --out tuned
    """
    given = options.forwarded(locals())
    given["lines"] = lines or None  # unset, so that --resume keeps the checkpoint's
    if explain and out is not None and not as_json:
        given["explain"] = partial(write_report, as_json=False)  # at once, before the rest of the training
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")  # or, on a busy machine, torch's threads spin more than they work
    with progress_bar() as bar:
        result = tg.train_transformer(**given, progress=partial(_show, bar))
    write_report(result, as_json)
