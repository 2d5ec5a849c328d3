"""Reading the manual's code blocks, running them, and comparing what they print with what the page shows.

A `console` or `python` block is run, unless the line above it is `<!-- not run: REASON -->`. In the output that a page
shows, `...` stands for any text within a line, and on a line of its own (as does `⋮`) for any lines.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from tokenglass.cli.main import invoke

BLOCK = re.compile(r"(?:^<!-- not run: ([^\n]+?) -->\n+)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUN_ID = r"\b[0-9a-f]{12}\b"
VARYING = (
    RUN_ID,
    r"\d{4}-\d\d-\d\d(?:-[0-9a-f]{4}|[ T]\d\d:\d\d(?::[\d.]+(?:\+00:00)?)?)?",  # a chat's default name too
    r"seed \d{6,}",
    r"[A-Z][a-z]{2} \d\d \d\d:\d\d",
    r"[\d,.]+\s(?:tokens/s|ms|s)\b",
)
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
# [PRODUCER |] tokenglass WORDS [< FILE] [> FILE] [# remark]
_SIMPLE = re.compile(
    r"(?:(?P<producer>[^\n]*)\| *)?tokenglass(?P<words>(?: [^|<>&;#`\n]*?)?)"
    r"(?: +< *(?P<stdin>[\w./-]+))?(?: +> *(?P<stdout>[\w./-]+))?(?: +#.*)? *"
)
_SHELL = 'tokenglass() { "$PYTHON" -m tokenglass "$@"; }; python() { "$PYTHON" "$@"; }; python3() { python "$@"; }\n'


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    excuse: str | None


def blocks(page):
    return [Block(page.count("\n", 0, m.start(2)) + 1, m[2], m[3], m[1]) for m in BLOCK.finditer(page)]


def masked(command):
    """The same length, with all that is quoted or escaped blotted out."""
    return _QUOTED.sub(lambda match: "  " if match[0] == "\\\n" else "_" * len(match[0]), command)


def _unfinished(command):
    if here := re.search(r"<<-? *['\"]?(\w+)", command):
        return command.splitlines()[-1] != here[1]
    return command.endswith(("\\", "|")) or bool(re.search("['\"]", masked(command).partition(" #")[0]))


def commands(text):
    """Each command of a console block, with the output that is shown for it."""
    found = []
    for line in text.splitlines():
        if found and not found[-1][1] and _unfinished(found[-1][0]):
            found[-1][0] += f"\n{line}"
        elif line.startswith("$ "):
            found.append([line[2:], ""])
        else:
            assert found, f"A console block opens with a `$ command`, not with: {line}"
            found[-1][1] += f"{line}\n"
    return found


def calls(command):
    """The words of each tokenglass command within some shell text."""
    for found in re.finditer(r"(?:^|[|;&({] *|=\S+ )tokenglass ([^|<>&;#)\n]*)", masked(command), re.MULTILINE):
        yield shlex.split(command[found.start(1) : found.end(1)].replace("\\\n", " "))


def _bash(script, **options):
    environment = os.environ | {"PYTHON": sys.executable}
    return subprocess.run(
        ["bash", "-c", _SHELL + script], stdin=subprocess.DEVNULL, env=environment, timeout=60, **options
    )


class _Stream(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal = terminal

    def write(self, text):
        self.terminal.write(text)
        return super().write(text)


def execute(command, monkeypatch):
    """The exit status, stdout, and all that a terminal would show. Plain tokenglass commands run in this process."""
    if setting := re.fullmatch(r"export (\w+)=(\S+)", command):
        monkeypatch.setenv(setting[1], setting[2])
        return 0, "", ""
    if folder := re.fullmatch(r"cd (\S+)", command):
        monkeypatch.chdir(folder[1])
        return 0, "", ""
    if not (simple := _SIMPLE.fullmatch(masked(command))):
        done = _bash(command, capture_output=True, encoding="utf-8")
        return done.returncode, done.stdout, done.stdout + done.stderr
    producer, words, source, target = (command[slice(*simple.span(name))] for name in _SIMPLE.groupindex)
    given = Path(source).read_bytes() if source else _bash(producer, capture_output=True, check=True).stdout
    expanded = _bash(f"printf '%s\\0' _ {words}", capture_output=True, check=True).stdout
    terminal = io.StringIO()
    out = io.StringIO() if target else _Stream(terminal)
    with monkeypatch.context() as patch, redirect_stdout(out), redirect_stderr(_Stream(terminal)):
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given), encoding="utf-8"))
        status = invoke(expanded.decode().split("\0")[1:-1])
    if target:
        Path(target).write_text(out.getvalue(), encoding="utf-8")
    return status, "" if target else out.getvalue(), terminal.getvalue()


def _line_pattern(line):
    if line.strip() in ("...", "⋮"):
        return r"(?s:.*?)"
    pieces = re.split(f"({'|'.join(VARYING)}|\\.\\.\\.|\\s+)", line.strip())
    for n, piece in enumerate(pieces):
        if n % 2 == 0:
            pieces[n] = re.escape(piece)
        elif piece == "..." or piece.isspace():
            pieces[n] = ".*?" if piece == "..." else r"\s++"
        else:
            kind = next(kind for kind in VARYING if re.fullmatch(kind, piece))
            pieces[n] = f"({kind})" if kind == RUN_ID else "(?:" + kind + ")"
    return "".join(pieces)


def agrees(shown, printed):
    """From each run id on the page to the real one, or None if the outputs differ in more than may vary."""
    lines = [_line_pattern(line) for line in shown.splitlines() if line.strip()]
    match = re.fullmatch(r"\s*+".join(lines), printed.strip())
    return match and dict(zip(re.findall(RUN_ID, shown), match.groups(), strict=True))
