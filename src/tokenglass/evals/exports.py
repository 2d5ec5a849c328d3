"""A result as JSON, CSV and JUnit XML, each written a case at a time."""

import csv
import json
import re
from typing import IO
from xml.sax.saxutils import escape, quoteattr

import msgspec

from tokenglass.display.drawing import percent
from tokenglass.evals import result_db
from tokenglass.evals.results import Evaluation, rate_line
from tokenglass.text.visible import harmless

COLUMNS = ("case", "line", "prompt", "sample", "passed", "answer", "failures", "stop_reason", "run", "digest", "error")
# A spreadsheet that splits at semicolons, tabs or line ends starts a cell after those too, whatever the quotes say.
_FORMULA = re.compile(r"(?:^|(?<=[;\t]))(?=[ \n\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|(?<=\n)(?=[ \"]*[=+@])")


def write_json(result: Evaluation, out: IO[str]) -> None:
    """Write one case to a line, for readable diffs."""
    out.write(json.dumps(result.summary(), allow_nan=False).removesuffix("}") + ', "results": [')
    for number, case in enumerate(result.results()):
        out.write(f"{',' if number else ''}\n{json.dumps(msgspec.to_builtins(case), allow_nan=False)}")
    out.write("\n]}\n")


def _cell(text: str | None) -> str:
    """Add an apostrophe wherever a spreadsheet would take text for a formula."""
    return _FORMULA.sub("'", harmless(text or ""))


def write_csv(result: Evaluation, out: IO[str]) -> None:
    """Write a row for each sample. The byte-order mark tells Excel that it is UTF-8."""
    out.write("\ufeff")
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    for case in result.results():
        about = _cell(case.name), case.line, _cell(case.prompt)
        if case.error is not None:
            writer.writerow((*about, "", 0, "", "", "", "", "", _cell(case.error)))
        for number, s in enumerate(case.samples):
            texts = s.text, " / ".join(s.failures), s.stop_reason, s.run, s.digest, None
            writer.writerow((*about, number, int(s.passed), *map(_cell, texts)))


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", harmless(text))


def _testcase(suite: str, name: str, outcome: str | None, message: str, detail: str) -> str:
    inner = f"<system-out>{escape(_xml(detail))}</system-out>"
    if outcome:
        inner = f"<{outcome} message={quoteattr(_xml(message))}>{escape(_xml(detail))}</{outcome}>"
    return f"<testcase classname={quoteattr(_xml(suite))} name={quoteattr(_xml(name))}>{inner}</testcase>\n"


def write_junit(result: Evaluation, out: IO[str]) -> None:
    """Write a test for each case, which fails if any sample does, and one for any threshold."""
    head, totals, judged = result.head, result.totals, result.head.threshold is not None
    with result_db.opened(result.path) as db:
        failed = db.execute("SELECT count(*) FROM cases WHERE score < 1 AND NOT error").fetchone()[0]
    failed += not result.meets_threshold
    counts = f'tests="{totals.done + judged}" failures="{failed}" errors="{totals.errors}"'
    out.write(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {counts}>\n')
    out.write(f'<testsuite name={quoteattr(_xml(head.source))} {counts} skipped="0">\n')
    for case in result.results():
        reasons = dict.fromkeys(failure for sample in case.samples for failure in sample.failures)
        outcome = "error" if case.error is not None else "failure" if case.score < 1 else None
        detail = "\n".join(f"run {s.run} {'passed' if s.passed else 'failed'}: {s.text}" for s in case.samples)
        out.write(_testcase(head.source, case.name, outcome, case.error or f"The answer {'; '.join(reasons)}", detail))
    if head.threshold is not None:
        name, outcome = f"pass rate of {percent(head.threshold)}", None if result.meets_threshold else "failure"
        out.write(_testcase(head.source, name, outcome, rate_line(result), rate_line(result)))
    out.write("</testsuite>\n</testsuites>\n")
