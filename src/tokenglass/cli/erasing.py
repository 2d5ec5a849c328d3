"""After a note or a conversation is deleted: which runs still hold its text, and the offer to erase those."""

import sys
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.wording import counted
from tokenglass.cli.terminal import tell

if TYPE_CHECKING:
    from tokenglass.runs.store.holders import Holder

SHOWN = 10
YesOption = Annotated[bool, typer.Option("--yes", help="Erase the runs that hold the text, without asking.")]
KeepRunsOption = Annotated[bool, typer.Option("--keep-runs", help="Keep the runs that hold the text, without asking.")]


def require_one_answer(yes: bool, keep_runs: bool) -> None:
    if yes and keep_runs:
        raise InputError("--yes erases the runs that --keep-runs keeps. Use one of them.")


def _agreed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _name_conversations(texts: Iterable[str]) -> list[str]:
    """They are not deleted along with the runs, since each holds much else."""
    from tokenglass.base.json_values import strings
    from tokenglass.chat.saved import to_data
    from tokenglass.runs.store.holders import finder

    holds = finder(texts)
    names = [saved.name for saved in tg.list_conversations() if any(map(holds, strings(to_data(saved))))]
    for name in names[:SHOWN]:
        tell(f"The saved conversation {name} holds the text too. To delete it: tokenglass chat --delete {name}")
    if rest := names[SHOWN:]:
        tell(f"So do {len(rest):,} more; --json names them all.")
    return names


def _name_evaluations(texts: Iterable[str]) -> list[str]:
    from tokenglass.evals.results import results_holding

    paths = results_holding(texts)
    for path in paths[:SHOWN]:
        tell(f"The evaluation result {path.stem} holds the text too. To be rid of it, delete {path}")
    if rest := paths[SHOWN:]:
        tell(f"So do {len(rest):,} more in that folder; --json names them all.")
    return [path.stem for path in paths]


def _offer(found: "list[Holder]", store: "tg.Store", yes: bool, keep_runs: bool) -> list[str]:
    one = len(found) == 1
    tell("1 stored run holds its text:" if one else f"{len(found):,} stored runs hold its text:")
    for holder in found[:SHOWN]:
        marks = "".join(f" ({mark})" for mark in ("pinned", "experiment") if getattr(holder, mark))
        tell(f"  {holder.id}  {', '.join(holder.where)}{marks}")
    if rest := found[SHOWN:]:
        tell(f"  and {len(rest):,} more, {sum(holder.pinned for holder in rest):,} of them pinned")
    them, erased = "it" if one else "them", []
    if yes or (not keep_runs and sys.stdin.isatty() and _agreed(f"Erase {them} for good?")):
        erased = store.delete(*(holder.id for holder in found))
        tell(f"Erased {counted(len(erased), 'run')} for good.")
    else:
        tell(f"Kept. To erase {them} later: tokenglass notes erase TEXT, or tokenglass runs delete RUN")
    return erased


def offer_to_erase(texts: Iterable[str], ids: Collection[str] = (), *, yes: bool, keep_runs: bool) -> dict[str, Any]:
    """With no terminal to ask on, the runs are kept. Returns what holds the text, and the ids that were erased."""
    require_one_answer(yes, keep_runs)
    store, texts = tg.Store(), list(texts)
    if not (found := tg.holders(store, texts, ids)):
        tell("No stored run holds its text.")
    erased = _offer(found, store, yes, keep_runs) if found else []
    kept = {"conversations": _name_conversations(texts), "evaluations": _name_evaluations(texts)}
    return {"holders": list(map(asdict, found)), "erased": erased, **kept}
