"""A result as JSON, CSV and JUnit XML, each written a case at a time."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any
from xml.sax.saxutils import escape, quoteattr

import msgspec

from tokenglass.display.drawing import percent
from tokenglass.evals import result_db
from tokenglass.evals.drawing import rate_line, regression_line
from tokenglass.evals.matrix import EvaluationMatrix
from tokenglass.evals.results import FORMAT, Evaluation
from tokenglass.text.visible import harmless

Results = Evaluation | EvaluationMatrix
COLUMNS = ("case", "line", "prompt", "sample", "passed", "answer", "failures", "stop_reason", "run", "digest", "error")
# A spreadsheet that splits at semicolons, tabs or line ends starts a cell after those too, whatever the quotes say.
_FORMULA = re.compile(r"(?:^|(?<=[;\t]))(?=[ \n\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|(?<=\n)(?=[ \"]*[=+@])")


def _write_result(result: Evaluation, out: IO[str]) -> None:
    """Write one case to a line, for readable diffs."""
    out.write(json.dumps(result.summary(), allow_nan=False).removesuffix("}") + ', "results": [')
    for number, case in enumerate(result.results()):
        out.write(f"{',' if number else ''}\n{json.dumps(msgspec.to_builtins(case), allow_nan=False)}")
    out.write("\n]}")


def write_json(found: Results, out: IO[str]) -> None:
    if isinstance(found, EvaluationMatrix):
        for number, result in enumerate(found):
            out.write(",\n" if number else f'{{"format": {FORMAT}, "variants": [\n')
            _write_result(result, out)
        out.write("\n]}")
    else:
        _write_result(found, out)
    out.write("\n")


def each_of(found: Results) -> Sequence[Evaluation]:
    return found.variants if isinstance(found, EvaluationMatrix) else [found]


def _cell(text: str | None) -> str:
    """Add an apostrophe wherever a spreadsheet would take text for a formula."""
    return _FORMULA.sub("'", harmless(text or ""))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def write_csv(found: Results, out: IO[str]) -> None:
    """Write a row for each sample. The byte-order mark tells Excel that it is UTF-8."""
    heads = [result.head for result in each_of(found)]
    labelled, scored = any(head.label for head in heads), list(dict.fromkeys(n for h in heads for n in h.scores))
    own = list(dict.fromkeys(name for head in heads for name in head.columns))
    header = [*COLUMNS, *["label"] * labelled, *(f"score {name}" for name in scored)]
    out.write("\ufeff")
    writer = csv.writer(out)
    writer.writerow(map(_cell, [*header, *(f"case {name}" if name in header else name for name in own)]))
    for result in each_of(found):
        for case in result.results():
            about, label = (_cell(case.name), case.line, _cell(case.prompt)), [_cell(result.head.label)] * labelled
            columns = [_column_cell(case.columns.get(name)) for name in own]
            if case.error is not None:
                writer.writerow((*about, "", 0, *[""] * 5, _cell(case.error), *label, *[""] * len(scored), *columns))
            for number, s in enumerate(case.samples):
                texts, scores = (s.text, " / ".join(s.failures), s.stop_reason, s.run, s.digest, None), s.scores.get
                writer.writerow(
                    (*about, number, int(s.passed), *map(_cell, texts), *label, *map(scores, scored), *columns)
                )


def _column_cell(value: Any) -> object:
    return value if type(value) in (int, float) else _cell(_as_text(value))


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", harmless(text))


def _testcase(suite: str, name: str, outcome: str | None, message: str, detail: str, columns: dict[str, Any]) -> str:
    inner = f"<system-out>{escape(_xml(detail))}</system-out>"
    if outcome:
        inner = f"<{outcome} message={quoteattr(_xml(message))}>{escape(_xml(detail))}</{outcome}>"
    if columns:
        pairs = ((quoteattr(_xml(key)), quoteattr(_xml(_as_text(value)))) for key, value in columns.items())
        inner = f"<properties>{''.join(f'<property name={k} value={v}/>' for k, v in pairs)}</properties>{inner}"
    return f"<testcase classname={quoteattr(_xml(suite))} name={quoteattr(_xml(name))}>{inner}</testcase>\n"


def _gates(result: Evaluation) -> Iterator[tuple[str, bool, str]]:
    """Yield the name of each gate, whether it failed, and what it found."""
    if (threshold := result.head.threshold) is not None:
        yield f"pass rate of {percent(threshold)}", not result.meets_threshold, rate_line(result)
    if result.head.fail_on_regression:
        yield "no regression", result.regressed, regression_line(result.head)


def _counts(*results: Evaluation) -> str:
    tests = failed = errors = 0
    for result in results:
        with result_db.opened(result.path) as db:
            failed += db.execute("SELECT count(*) FROM cases WHERE score < 1 AND NOT error").fetchone()[0]
        gates = [broken for _, broken, _ in _gates(result)]
        tests += result.totals.done + len(gates)
        failed += sum(gates)
        errors += result.totals.errors
    return f'tests="{tests}" failures="{failed}" errors="{errors}"'


def write_junit(found: Results, out: IO[str]) -> None:
    """Write a suite for each result: a test for each case, which fails if any sample does, and one for each gate."""
    out.write(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {_counts(*each_of(found))}>\n')
    for result in each_of(found):
        suite = result.head.source + (f" ({result.head.label})" if result.head.label else "")
        out.write(f'<testsuite name={quoteattr(_xml(suite))} {_counts(result)} skipped="0">\n')
        for case in result.results():
            reasons = dict.fromkeys(failure for sample in case.samples for failure in sample.failures)
            outcome = "error" if case.error is not None else "failure" if case.score < 1 else None
            detail = "\n".join(f"run {s.run} {'passed' if s.passed else 'failed'}: {s.text}" for s in case.samples)
            message = case.error or f"The answer {'; '.join(reasons)}"
            out.write(_testcase(suite, case.name, outcome, message, detail, case.columns))
        for name, broken, told in _gates(result):
            out.write(_testcase(suite, name, "failure" if broken else None, told, told, {}))
        out.write("</testsuite>\n")
    out.write("</testsuites>\n")
