"""After a note or a conversation is deleted: which runs still hold its text, and the offer to erase those."""

import sys
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from tokenglass.cli.terminal import tell
from tokenglass.errors import InputError

SHOWN = 10
YesOption = Annotated[bool, typer.Option("--yes", help="Erase the runs that hold the text, without asking.")]
KeepRunsOption = Annotated[bool, typer.Option("--keep-runs", help="Keep the runs that hold the text, without asking.")]


def require_one_answer(yes: bool, keep_runs: bool) -> None:
    if yes and keep_runs:
        raise InputError("--yes erases the runs that --keep-runs keeps. Use one of them.")


def _agreed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def offer_to_erase(texts: Iterable[str], ids: Collection[str] = (), *, yes: bool, keep_runs: bool) -> dict[str, Any]:
    """With no terminal to ask on, the runs are kept. Returns the runs that were found and the ids that were erased."""
    from tokenglass.runs.holders import holders
    from tokenglass.runs.store import Store

    require_one_answer(yes, keep_runs)
    store = Store()
    found = holders(store, texts, ids)
    if not found:
        tell("No stored run holds its text.")
        return {"holders": [], "erased": []}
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
        tell(f"Erased {len(erased):,} run{'s' * (len(erased) != 1)} for good.")
    else:
        tell(f"Kept. To erase {them} later: tokenglass notes erase TEXT, or tokenglass runs delete RUN")
    return {"holders": [asdict(holder) for holder in found], "erased": erased}
