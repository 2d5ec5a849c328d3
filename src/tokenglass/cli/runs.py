import json
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.files import write_whole
from tokenglass.base.wording import counted
from tokenglass.cli.options import FilterOptions, JsonOption, LimitOption, called_bare, expanded, refuse, wildcards
from tokenglass.cli.terminal import tell, write_answer, write_json, write_result

app = Typer(name="runs")

LIMIT = 20
SPANS_AT_ONCE = 64  # the SDK's queue drops spans when it is full
Names = Annotated[list[str], Argument(metavar="RUN...", help="Ids, the starts of ids, or last.")]
SomeNames = Annotated[list[str] | None, Argument(metavar="[RUN]...", help="Ids, the starts of ids, or last.")]
Pinned = Annotated[bool, Option("--pinned", help="Show pinned runs alone.")]
Experiments = Annotated[bool, Option("--experiments", help="Also show the runs that `why` made.")]
Yes = Annotated[bool, Option("--yes", help="Go ahead, though runs will be deleted.")]


def _list(
    words: str | None, limit: int, pinned: bool, experiments: bool, filters: dict[str, Any], as_json: bool
) -> None:
    from tokenglass.cli.run_table import run_table

    found = tg.Store().runs(
        words, limit=limit + 1 if limit else None, pinned=pinned, experiments=experiments, **filters
    )
    shown = found[: limit or None]
    if as_json:
        write_json([vars(entry) for entry in shown])
    elif shown:
        print(run_table(shown), flush=True)
    else:
        tell(
            "No run matches." if words or pinned or filters else "No run is stored yet. Make one with `tokenglass run`."
        )
    if len(found) > len(shown):
        tell(f"[the newest {limit:,}; --limit 0 shows all]")


def _report(done: str, ids: list[str], as_json: bool) -> None:
    listed = f": {', '.join(ids)}" if 0 < len(ids) <= 6 else "."
    write_result({done: ids}, f"{done.capitalize()} {counted(len(ids), 'run')}{listed}", as_json)


def _either(names: list[str] | None, everything: bool) -> None:
    if bool(names) == everything:
        raise InputError("Name some runs, or give --all, but not both.")


@app.callback(invoke_without_command=True)
@expanded
def runs(
    context: Context,
    limit: LimitOption = LIMIT,
    pinned: Pinned = False,
    experiments: Experiments = False,
    *,
    filters: FilterOptions,
    as_json: JsonOption = False,
) -> None:
    """List, search, export, import, pin and delete recorded runs.

    With no command, it lists the newest.

    \b
    Example:
      tokenglass runs
      tokenglass runs --tag user=ada --since 2h
      tokenglass runs search home office
    """
    if called_bare(context):
        _list(None, limit, pinned, experiments, filters, as_json)


@app.command("list")
@expanded
def list_runs(
    limit: LimitOption = LIMIT,
    pinned: Pinned = False,
    experiments: Experiments = False,
    *,
    filters: FilterOptions,
    as_json: JsonOption = False,
) -> None:
    """List runs, the newest at the top.

    \b
    Example:
      tokenglass runs list --pinned
    """
    _list(None, limit, pinned, experiments, filters, as_json)


@app.command()
@expanded
def search(
    words: Annotated[list[str], Argument(help="Words, or the starts of words. Quote a phrase.")],
    limit: LimitOption = LIMIT,
    pinned: Pinned = False,
    experiments: Experiments = False,
    *,
    filters: FilterOptions,
    as_json: JsonOption = False,
) -> None:
    """Find runs by words in their messages, documents or answer.

    \b
    Example:
      tokenglass runs search "home office" budget
    """
    terms = (f'"{word}"' if len(word.split()) > 1 and '"' not in word else word for word in words)
    _list(" ".join(terms), limit, pinned, experiments, filters, as_json)


def _send(store: "tg.Store", ids: list[str], content: bool, as_json: bool) -> bool:
    """Send runs as spans, until one is lost. Return whether none was."""
    from tokenglass.runs.spans import SpanExporter

    with closing(SpanExporter(content)) as exporter:
        for start in range(0, len(ids), SPANS_AT_ONCE):
            for run in map(store.get, ids[start : start + SPANS_AT_ONCE]):
                exporter.export(run)
            if not exporter.flush():
                break
    sent = exporter.delivered
    write_result({"runs": len(ids), "sent": sent}, f"Sent {sent:,} of {counted(len(ids), 'run')} as spans.", as_json)
    return exporter.flush()


def _print_cases(ids: list[str]) -> None:
    count = 0
    for count, case in enumerate(tg.cases_from(map(tg.Store().get, ids)), 1):  # noqa: B007
        write_answer(json.dumps(case, ensure_ascii=False) + "\n")
    if not count:
        raise InputError("No run makes a case. See which there are with `tokenglass runs` and the same filters.")
    tell(f"Wrote {counted(count, 'case')}. Each one's check is the recorded answer.")


@app.command()
@expanded
def export(
    names: SomeNames = None,
    everything: Annotated[bool, Option("--all", help="Every run, experiments apart.")] = False,
    to: Annotated[
        Path | None, Option("--to", "--out", metavar="FOLDER", help="Write each run there as TIME-ID.json.")
    ] = None,
    cases: Annotated[bool, Option("--cases", help="Write their requests as cases for `eval`, in JSON Lines.")] = False,
    otel: Annotated[bool, Option("--otel", help="Send them as spans to the collector that OTEL_* names.")] = False,
    otel_content: Annotated[bool, Option("--otel-content", help="The same, with prompts and answers.")] = False,
    *,
    filters: FilterOptions,
    as_json: JsonOption = False,
) -> None:
    """Print a run file, write several to a folder, make cases of them, or send them to OpenTelemetry.

    Name the runs, or give --all or some filters.

    \b
    Example:
      tokenglass runs export last > run.json
      tokenglass runs export --all --to backup
      tokenglass runs export --since 2h --otel
      tokenglass runs export --since 1d --cases > traffic.jsonl
    """
    if names and filters:
        raise InputError("Name some runs, or give filters, but not both.")
    _either(names, everything or bool(filters) or (cases and not names))
    store = tg.Store()

    def chosen() -> list[str]:
        return [store.get(name).id for name in names] if names else [e.id for e in store.runs(limit=None, **filters)]

    if cases:
        refuse("does not go with --cases, which prints them. Add > cases.jsonl.", to=to, otel=otel or otel_content)
        return _print_cases(list(dict.fromkeys(chosen() if names else reversed(chosen()))))
    if otel or otel_content:
        refuse("writes files, and --otel sends spans. Give one of them.", to=to)
        raise Exit(0 if _send(store, list(dict.fromkeys(chosen())), otel_content, as_json) else 1)
    if to is None:
        if names is None or len(names) > 1:
            raise InputError("A run file holds one run. To export several, add --to FOLDER.")
        return print(tg.to_json(store.get(names[0])))
    if to.suffix == ".json" or (to.exists() and not to.is_dir()):
        raise InputError(f"--to takes a folder. For one file, use: tokenglass runs export RUN > {to}")
    for run in map(store.get, ids := chosen()):
        moment = datetime.fromisoformat(run.timing.started).astimezone(UTC)  # names sort, and so import, oldest first
        name = f"{moment:%Y%m%d-%H%M%S}.{moment.microsecond // 1000:03}-{run.id}.json"
        write_whole(to / name, f"{tg.to_json(run)}\n".encode())
    return _report("exported", ids, as_json)


@app.command("import")
def import_runs(
    paths: Annotated[
        list[Path], Argument(metavar="FILE...", callback=wildcards, help="Run files, or folders of them.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Add run files to the store.

    A file that cannot be read is named, and the others are still imported.

    \b
    Example:
      tokenglass runs import run.json
    """
    store, ids, files = tg.Store(), [], []
    for path in paths:
        inside = sorted(path.glob("*.json")) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"The folder {path} holds no .json file. Give run files, or a folder of them.")
        files += inside
    for file in files:
        try:
            ids.append(store.import_file(file).id)
        except InputError as error:
            tell(f"error: {error}")
    if ids or as_json:
        _report("imported", ids, as_json)
    raise Exit(0 if len(ids) == len(files) else 2)


@app.command()
def delete(
    names: SomeNames = None,
    everything: Annotated[bool, Option("--all", help="Every run that is not pinned.")] = False,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Erase runs, with the experiments made on them.

    \b
    Example:
      tokenglass runs delete last
    """
    _either(names, everything)
    store = tg.Store()
    names = names or [entry.id for entry in store.runs(limit=None, experiments=True) if not entry.pinned]
    if everything and names and not yes:
        raise InputError(f"This would erase {counted(len(names), 'run')} for good. Add --yes to go ahead.")
    _report("deleted", deleted := store.delete(*names), as_json)
    from tokenglass.chat.saved import conversations_with

    for name in conversations_with(deleted):
        tell(f"The conversation {name} keeps its own copy of the text. To delete it: tokenglass chat --delete {name}")
    if everything and (left := store.status().pinned):
        tell(f"Kept {counted(left, 'pinned run')}.")


@app.command()
def pin(names: Names, as_json: JsonOption = False) -> None:
    """Keep runs, whatever the size cap.

    \b
    Example:
      tokenglass runs pin last
    """
    _report("pinned", tg.Store().pin(*names), as_json)


@app.command()
def unpin(names: Names, as_json: JsonOption = False) -> None:
    """Let the size cap delete runs again.

    \b
    Example:
      tokenglass runs unpin 3fa2
    """
    _report("unpinned", tg.Store().unpin(*names), as_json)


@app.command()
def cap(
    size: Annotated[str | None, Argument(help="A new cap, such as 500MB or 2GB.")] = None,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Show the store's place, size and cap, or set the cap.

    Past the cap, the oldest runs that are not pinned are deleted.

    \b
    Example:
      tokenglass runs cap 500MB
    """
    from tokenglass.runs.store.cap import parse_cap, size_text

    store = tg.Store()
    if size is not None:
        if parse_cap(size) < (used := store.status().bytes) and not yes:
            raise InputError(f"The store holds {size_text(used)}, so that cap would delete runs. Add --yes to set it.")
        store.set_cap(size)
    status = store.status()
    kept = f"{counted(status.runs, 'run')} and {counted(status.experiments, 'experiment')}"
    text = (
        f"Store  {status.path}\n"
        f"Holds  {kept}; {status.pinned:,} pinned\n"
        f"Size   {size_text(status.bytes)} of a cap of {size_text(status.cap)}"
    )
    write_result(asdict(status), text, as_json)
