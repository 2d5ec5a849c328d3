from dataclasses import asdict
from typing import Annotated

from typer import Argument

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.cli import options
from tokenglass.cli.terminal import tell, write_json, write_report

NONE_YET = "No trace is stored yet. Requests are linked when one quotes another's reply, or shares its traceparent."


def main(
    run: Annotated[
        str | None, Argument(metavar="RUN", help="Draw the trace that holds this run, or has this traceparent id.")
    ] = None,
    *,
    limit: options.LimitOption = 20,
    filters: options.FilterOptions,
    as_json: options.JsonOption = False,
) -> None:
    """List traces, the requests of one agent loop or conversation, or draw one as a timeline.

    \b
    Example:
      tokenglass traces --since 2h
      tokenglass traces last
    """
    from tokenglass.cli.run_table import trace_table

    if run is not None:
        if filters:
            raise InputError("Filters choose among traces, and a run names one. Leave out the run or the filters.")
        return write_report(tg.trace(run, limit=limit or None), as_json)
    found = tg.Store().traces(limit=limit + 1 if limit else None, **filters)
    shown = found[: limit or None]
    if as_json:
        write_json([asdict(entry) for entry in shown])
    elif shown:
        print(trace_table(shown), flush=True)
    else:
        tell("No trace matches." if filters else NONE_YET)
    return tell(f"[the newest {limit:,}; --limit 0 shows all]") if len(found) > len(shown) else None
