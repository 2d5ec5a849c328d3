"""`tokenglass chat --list` and `--delete`."""

from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.wording import local_time
from tokenglass.chat.saved import (
    SavedConversation,
    delete_conversation,
    find_conversation,
    list_conversations,
    read_conversation,
)
from tokenglass.cli.erasing import offer_to_erase, require_one_answer
from tokenglass.cli.terminal import tell, write_json
from tokenglass.display import drawing
from tokenglass.display.phrases import quoted
from tokenglass.display.report import console

SHORTEST_SEARCHED = 30  # characters; a message such as "yes" would be found in unrelated runs


def _first_message(saved: SavedConversation) -> str:
    return str(saved.turns[0].messages[0]["content"]) if saved.turns else ""


def _summary(saved: SavedConversation) -> dict[str, Any]:
    fields = {name: getattr(saved, name) for name in ("name", "model", "created", "updated")}
    return fields | {"turns": len(saved.turns), "opening": _first_message(saved)}


def list_all(as_json: bool) -> None:
    found = list_conversations()
    if as_json:
        write_json([_summary(saved) for saved in found])
    elif not found:
        tell("No conversation is saved yet. Begin one with `tokenglass chat`.")
    else:
        rows = drawing.table("name", "updated", ">turns", "opens with")
        for saved in found:
            cells = saved.name, local_time(saved.updated), f"{len(saved.turns):,}", quoted(_first_message(saved), 34)
            rows.add_row(*map(drawing.one_line, cells))
        console().print(rows)


def delete_one(name: str, yes: bool, keep_runs: bool, as_json: bool) -> None:
    require_one_answer(yes, keep_runs)
    name = find_conversation(name).stem
    try:
        saved: SavedConversation | None = read_conversation(name)
    except InputError:
        saved = None
    delete_conversation(name)
    tell(f"Deleted the conversation {name}.")
    found: dict[str, Any] = {"holders": None, "erased": []}
    if saved is None:
        tell("It could not be read, so the runs that hold its text are unknown. See `tokenglass notes erase`.")
    else:
        texts = {m["content"] for turn in saved.turns for m in turn.messages if len(m["content"]) >= SHORTEST_SEARCHED}
        found = offer_to_erase(texts, saved.runs, yes=yes, keep_runs=keep_runs)
    if as_json:
        write_json({"deleted": name, **found})
