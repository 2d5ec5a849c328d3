"""After a note or a conversation is deleted: which runs still hold its text, and the offer to erase those."""

import sys
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import tokenglass as tg
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.wording import counted
from tokenglass.cli.terminal import tell

if TYPE_CHECKING:
    from tokenglass.runs.store.holders import Holder

SHOWN = 10
YesOption = Annotated[bool, Option("--yes", help="Erase the runs that hold the text, without asking.")]
KeepRunsOption = Annotated[bool, Option("--keep-runs", help="Keep the runs that hold the text, without asking.")]


def require_one_answer(yes: bool, keep_runs: bool) -> None:
    if yes and keep_runs:
        raise InputError("--yes erases the runs that --keep-runs keeps. Use one of them.")


def _confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _tell_first(found: list[Any], template: str, where: str = "") -> None:
    for item in found[:SHOWN]:
        tell(template.format(item))
    if rest := found[SHOWN:]:
        tell(f"So do {len(rest):,} more{where}; --json names them all.")


def _other_holders(texts: list[str]) -> dict[str, list[Any]]:
    """Name the notes, conversations and evaluations that hold the texts. They hold more, so they are not deleted."""
    from tokenglass.evals.results import results_holding
    from tokenglass.runs.store.finder import Finder

    finder = Finder(texts)
    try:
        notes = [note.id for note in tg.Notes().all(even_damaged=True) if finder.anywhere(note.texts)]
    except TokenglassError as error:
        notes = []
        tell(f"The notes were not searched. {error}")
    _tell_first(notes, "Note {0} holds the text too. To delete it: tokenglass notes delete {0}")
    names = [saved.name for saved in tg.list_conversations() if finder.anywhere(saved.texts)]
    _tell_first(names, "The saved conversation {0} holds the text too. To delete it: tokenglass chat --delete {0}")
    paths = results_holding(texts)
    _tell_first(
        paths, "The evaluation result {0.stem} holds the text too. To be rid of it, delete {0}", " in that folder"
    )
    return {"notes": notes, "conversations": names, "evaluations": [path.stem for path in paths]}


def _offer(found: "list[Holder]", store: "tg.Store", yes: bool, keep_runs: bool) -> list[str]:
    one = len(found) == 1
    tell("1 stored run holds its text:" if one else f"{len(found):,} stored runs hold its text:")
    for holder in found[:SHOWN]:
        marks = "".join(f" ({mark})" for mark in ("pinned", "experiment") if getattr(holder, mark))
        tell(f"  {holder.id}  {', '.join(holder.where)}{marks}")
    if rest := found[SHOWN:]:
        tell(f"  and {len(rest):,} more, {sum(holder.pinned for holder in rest):,} of them pinned")
    them, erased = "it" if one else "them", []
    if yes or (not keep_runs and sys.stdin.isatty() and _confirm(f"Erase {them} for good?")):
        erased = store.delete(*(holder.id for holder in found))
        tell(f"Erased {counted(len(erased), 'run')} for good.")
    else:
        tell(f"Kept. To erase {them} later: tokenglass notes erase TEXT, or tokenglass runs delete RUN")
    return erased


def offer_to_erase(texts: Iterable[str], ids: Collection[str] = (), *, yes: bool, keep_runs: bool) -> dict[str, Any]:
    """Offer to erase the runs that hold the texts, and return the data for --json. With no terminal, runs are kept."""
    store, texts = tg.Store(), list(texts)
    if not (found := tg.holders(store, texts, ids)):
        tell("No stored run holds its text.")
    erased = _offer(found, store, yes, keep_runs) if found else []
    return {"holders": list(map(asdict, found)), "erased": erased, **_other_holders(texts)}
