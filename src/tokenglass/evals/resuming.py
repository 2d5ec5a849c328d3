"""A new result's head, whose fingerprint covers all that decides its answers, and finding the work that it resumes."""

import inspect
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.wording import counted
from tokenglass.evals import result_db
from tokenglass.evals.cases.columns import Columns
from tokenglass.evals.cases.staging import Staged
from tokenglass.evals.jobs import ModelSummary, SharedInputs, runner_for
from tokenglass.evals.judging import MIN_SCORE, Check, Judges
from tokenglass.evals.results import Evaluation, Home, list_results
from tokenglass.evals.target.function import Location
from tokenglass.runs.record import hash_of_text
from tokenglass.runs.versions import written_fields

LONGEST_LABEL = 200


def _code(function: Check) -> str:
    """Identify a check's code for the fingerprint. Without its source, work never resumes."""
    with suppress(AttributeError, OSError, TypeError):
        return function.__qualname__ + Path(inspect.getfile(function)).read_bytes().hex()
    return secrets.token_hex()


def _decisive(staged: Staged, judges: Judges) -> list[Any]:
    """List what decides the results, besides the model and the shared inputs. An option is there only if it is set."""
    return [
        staged.hash,
        [*map(_code, [*judges.checks, *judges.named.values()])],
        *([judges.embedder.identity] if judges.embedder else []),
        *([runner_for(judges.grader).describe().decisive] if judges.grader else []),
        *([judges.min_score] if judges.min_score != MIN_SCORE else []),
    ]


def variant_of(shared: SharedInputs, columns: Columns, target: Location | None) -> dict[str, str]:
    """Describe the inputs that may tell two results on one file apart."""
    template = columns.template and f"{columns.template.name}@{columns.template.hash[:4]}"
    texts = hash_of_text("".join(document.text for document in shared.documents))[:4]
    documents = shared.documents and f"{counted(len(shared.documents), 'document')}@{texts}"
    think = None if shared.think is None else str(shared.think).lower()
    given = {"target": target and target.label, "prompt": template, "system": shared.system, "doc": documents}
    given |= {"think": think, "raw": "true" if shared.raw else None}
    return {
        name: str(value).encode(errors="replace").decode()[:LONGEST_LABEL] for name, value in given.items() if value
    }


def new_head(source: str, about: ModelSummary, shared: SharedInputs, staged: Staged, judges: Judges) -> result_db.Head:
    decisive = _decisive(staged, judges)
    shown = {"temperature": about.temperature} if about.temperature is not None else {}
    return result_db.Head(
        id=secrets.token_hex(6),
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        source=source.encode(errors="replace").decode(),
        model=about.name,
        kind=about.kind,
        samples_per_case=shared.samples,
        settings=shown | shared.settings,
        fingerprint=hash_of_text(msgspec.json.encode([about.decisive, written_fields(shared), decisive]).decode()),
    )


def unfinished(home: Home, head: result_db.Head) -> Path | None:
    """Find the result to resume. One that is finished counts too, if the matrix that it belongs to is not."""
    latest = next((found for found in list_results(home.folder) if found.head.fingerprint == head.fingerprint), None)
    if latest is None or (latest.finished and not latest.totals.errors and not (head.waiting and latest.head.waiting)):
        return None
    done = f"{latest.totals.done - latest.totals.errors:,} of {latest.totals.cases:,}"
    announce(f"Resuming result {latest.id}, with {done} cases done. --restart begins afresh.")
    return latest.path


def last_finished(but: Path | None = None) -> Evaluation:
    """Return the newest finished result, other than the one being resumed and those of an unfinished matrix."""
    for found in list_results():
        if found.path != but and found.finished and not found.head.waiting:
            return found
    raise InputError("There is no finished result to compare with. Leave --against out.")
