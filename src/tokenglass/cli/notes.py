from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.wording import local_time
from tokenglass.cli.erasing import KeepRunsOption, YesOption, offer_to_erase, require_one_answer
from tokenglass.cli.options import JsonOption, TextArgument, called_bare, prompt_text
from tokenglass.cli.terminal import write_json, write_result

app = Typer(name="notes")

WHEN = "A date (2031-12-31), a span (12h, 30d, 2w), now or never."
Number = Annotated[int, Argument(metavar="NOTE", help="The note's number.")]


def _data(note: "tg.Note") -> dict[str, Any]:
    return asdict(note) | {"expired": note.expired}


def _line(note: "tg.Note") -> str:
    marks = [mark for mark, applies in (("always", note.always), ("corrected", note.earlier)) if applies]
    if note.expires:
        marks.append(f"{'expired' if note.expired else 'expires'} {local_time(note.expires)}")
    text = " ".join(note.text.split())
    return f"{note.id:>3}  {text}" + (f"  [{', '.join(marks)}]" if marks else "")


def _report(note: "tg.Note", as_json: bool) -> None:
    write_result(_data(note), _line(note), as_json)


@app.callback(invoke_without_command=True)
def notes(context: Context, as_json: JsonOption = False) -> None:
    """Keep notes that outlive a conversation.

    A chat sends those that share a word with the question, or with --embedder are close to it in meaning. With no
    command, this lists them.

    \b
    Example:
      tokenglass notes add "My dog is called Biscuit."
      tokenglass notes
    """
    if called_bare(context):
        list_notes(as_json)


@app.command("list")
def list_notes(as_json: JsonOption = False) -> None:
    """List the notes, the oldest at the top.

    \b
    Example:
      tokenglass notes list --json
    """
    found, none = tg.Notes().all(), "There is no note yet. Save one with `tokenglass notes add TEXT`."
    write_result([_data(note) for note in found], "\n".join(map(_line, found)), as_json, none)


@app.command()
def add(
    text: TextArgument,
    expires: Annotated[str | None, Option(metavar="WHEN", help=WHEN)] = None,
    always: Annotated[bool, Option("--always", help="Send it whatever the question is about.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Save a note.

    \b
    Example:
      tokenglass notes add "The boiler is serviced on Friday." --expires 7d
      tokenglass notes add "I am vegetarian." --always
    """
    _report(tg.Notes().add(prompt_text(text), expires, always), as_json)


@app.command()
def correct(number: Number, text: TextArgument, as_json: JsonOption = False) -> None:
    """Give a note a new text.

    \b
    Example:
      tokenglass notes correct 1 "My dog is called Pepper."
    """
    _report(tg.Notes().correct(number, prompt_text(text)), as_json)


@app.command()
def expire(
    number: Number,
    when: Annotated[str, Argument(metavar="[WHEN]", help=WHEN)] = "now",
    as_json: JsonOption = False,
) -> None:
    """Stop sending a note, now or later, but keep it.

    \b
    Example:
      tokenglass notes expire 1
      tokenglass notes expire 1 never
    """
    _report(tg.Notes().expire(number, when), as_json)


@app.command()
def delete(
    numbers: Annotated[list[int], Argument(metavar="NOTE...", help="The notes' numbers.")],
    yes: YesOption = False,
    keep_runs: KeepRunsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Delete notes, and offer to erase the runs that hold their text.

    \b
    Example:
      tokenglass notes delete 1
    """
    require_one_answer(yes, keep_runs)
    store = tg.Notes()
    # One bad number, and none is deleted.
    found = [store.get(number, even_damaged=True) for number in dict.fromkeys(numbers)]
    for note in found:
        store.delete(note.id)
        if not as_json:
            print(f"Deleted {note.name}.", flush=True)
    runs = offer_to_erase([text for note in found for text in note.texts], yes=yes, keep_runs=keep_runs)
    if as_json:
        write_json({"deleted": [note.id for note in found]} | runs)


@app.command()
def erase(text: TextArgument, yes: YesOption = False, as_json: JsonOption = False) -> None:
    """List the runs that hold a text, and offer to erase them.

    Part of a word counts. Notes, conversations and evaluations that hold it are named.

    \b
    Example:
      tokenglass notes erase "Biscuit"
    """
    if not (text := prompt_text(text)).strip():
        raise InputError("An empty text cannot be looked for. Give some words.")
    runs = offer_to_erase([text], yes=yes, keep_runs=False)
    if as_json:
        write_json(runs)
