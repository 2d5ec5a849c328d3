"""What differs between two runs without having reached the model: things left out, and files that have changed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenglass.api.recorded_model import brief
from tokenglass.base.errors import InputError
from tokenglass.base.files import read_text
from tokenglass.base.wording import listed
from tokenglass.display.phrases import edit
from tokenglass.explain.why.changes import Change, text_change
from tokenglass.explain.why.inputs import RunPair
from tokenglass.prompt.assembly import all_withheld
from tokenglass.prompt.retrieval.chunking import text_now
from tokenglass.runs.record import Document, Request, Run, Withheld

_STRETCH = re.compile(r"(.*?)(?::([0-9]{1,9})(?:#([0-9]{1,9}))?[^:]*)?", re.DOTALL)  # file, line, piece of that line


def _unsent(location: str, name: str, a: str | None, b: str | None, reason: str) -> Change:
    return Change(location, name, False, f"{text_change(a, b)} (left out: {reason})", f"{name} ({reason})", True)


def _turns(run_pair: RunPair) -> Iterator[Change]:
    for key, pair in run_pair.turns.items():
        a, b = (turn.text if turn else None for turn in pair)
        if a != b and not any(key in inputs for inputs in run_pair.inputs):
            turn = next(turn for turn in pair[::-1] if turn)
            yield _unsent("application_state", turn.name, a, b, turn.reason or "")


def _others(requests: Sequence[Request]) -> Iterator[Change]:
    """Notes, and whatever else an application names as left out."""
    sent = {("note", note.name) for request in requests for note in request.notes}
    a, b = (
        {(w.source, w.name): w for w in request.left_out if w.source != "document" and not w.turn}
        for request in requests
    )
    for key, item in (a | b).items():
        old, new = (own[key].text if key in own else None for own in (a, b))
        if key not in sent and old != new:
            yield _unsent("application_state", item.name, old, new, item.reason)


def _place(item: Document | Withheld) -> tuple[str, int, int]:
    match = _STRETCH.fullmatch(item.name)
    return (match[1], int(match[2] or 0), int(match[3] or 0)) if match else (item.name, 0, 0)


def _offered(request: Request) -> str:
    """The documents put together again from what was sent and what was not."""
    items: list[Document | Withheld] = [*request.documents, *(w for w in request.left_out if w.source == "document")]
    return "".join(item.text for item in sorted(items, key=_place))


def _documents(requests: Sequence[Request]) -> Iterator[Change]:
    """Yield unsent text that the other run lacked altogether. Merely choosing other passages is no change here."""
    new: list[dict[str, Withheld]] = []
    for request, other in zip(requests, requests[::-1], strict=True):
        offered, known = _offered(other), {item.text for item in other.left_out}
        unsent = (item for item in request.left_out if item.source == "document" and item.text not in known)
        new.append({item.name: item for item in unsent if item.text not in offered})
    for name, item in (new[0] | new[1]).items():
        a, b = (own[name].text if name in own else None for own in new)
        yield _unsent("external_data", name, a, b, item.reason)


def unsent_changes(run_pair: RunPair) -> Iterator[Change]:
    """Texts that neither run sent, and that one of them lacked or had in another wording."""
    requests = [run.request for run in run_pair.runs]
    yield from (*_others(requests), *_turns(run_pair), *_documents(requests))


def stale_files(runs: Sequence[Run]) -> Iterator[Change]:
    """Files that hold neither run's text by now. Only the user's own runs may name a file to open."""
    sent = {(d.origin, d.text) for run in runs for d in run.request.documents}
    trusted = (d for run in runs if run.trusted for d in run.request.documents)
    for (origin, _), document in {(d.origin, d.lines): d for d in trusted}.items():
        if origin is None:
            continue
        try:
            if Path(origin).exists() and not Path(origin).is_file():  # a pipe or a device has no text to compare
                continue
            now = text_now(document, read_text(Path(origin)))
            if (origin, now) in sent:
                continue
            detail = f"{origin} no longer matches what was sent: {edit(document.text, now)}"
        except (InputError, OSError):
            detail = f"{origin} is gone, or can no longer be read as text"
        yield Change("external_data", document.name, False, detail, f"the file {document.name}")


def _embedder(run: Run) -> str | None:
    if not (retrieval := run.request.retrieval):
        return None
    return f"{retrieval.embedder.name} ({brief(retrieval.embedder.weights)})"


def retrieval_notes(runs: Sequence[Run]) -> tuple[str, ...]:
    """Say so if two runs had their passages and notes chosen in different ways. That is no input to swap."""
    a, b = (f"chosen by meaning with {name}" if name else "not chosen by meaning" for name in map(_embedder, runs))
    return () if a == b else (f"The passages and notes of A were {a}, and those of B were {b}.",)


def describe_left_out(request: Request) -> list[tuple[str, str]]:
    """For each reason, some of the names. The messages of a turn go under that turn."""
    names: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for item in all_withheld(request):
        names[item.reason][f"turn {item.turn}" if item.turn else item.name] = None
    return [(listed(group, most=6), reason) for reason, group in names.items()]
