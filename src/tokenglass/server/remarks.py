"""What every API's response carries besides the answer: notices, and the headers that name its run."""

from collections.abc import Iterable, Sequence
from typing import NotRequired
from urllib.parse import quote

from typing_extensions import TypedDict  # pydantic needs this one on Python 3.11

from tokenglass.runs.record import LeftOut
from tokenglass.server.run_writer import RunWrite, not_recorded

RUN_HEADER = "x-tokenglass-run"
LONGEST_NAME = 60


class LeftOutPart(TypedDict):
    source: str
    name: str
    reason: str


class Remarks(TypedDict):
    """What the runs note, what did not reach the model, and the ids of any runs that are not in the store."""

    notices: list[str]
    left_out: list[LeftOutPart]
    not_recorded: NotRequired[list[str]]


def remarks(notices: Iterable[str], left_out: Iterable[LeftOut] = (), writes: Iterable[RunWrite] = ()) -> Remarks:
    missing = not_recorded(writes)
    made: Remarks = {
        "notices": list(dict.fromkeys([*notices, *missing.values()])),
        "left_out": [{"source": one.source, "name": one.name, "reason": one.reason} for one in left_out],
    }
    return {**made, "not_recorded": list(missing)} if missing else made


def run_headers(run_id: str) -> dict[str, str]:
    """Name a run. The last two are where OpenAI's and Anthropic's clients look for a request's id."""
    return dict.fromkeys((RUN_HEADER, "x-request-id", "request-id"), run_id)


def ignored_header(names: Sequence[str]) -> dict[str, str]:
    listed = ", ".join(quote(name, safe="")[:LONGEST_NAME] or "%20" for name in names)
    return {"x-tokenglass-ignored": listed} if names else {}
