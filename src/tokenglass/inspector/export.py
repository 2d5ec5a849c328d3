"""One HTML file that holds the page and the data of a run or an explanation, and opens with no server."""

import base64
import hashlib
import html
import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from tokenglass.inspector.assets import POLICY, assets
from tokenglass.inspector.records import run_data
from tokenglass.runs.file import to_json
from tokenglass.runs.record import Run

# The page's modules keep to these three forms, which lets them be set one after another in a single script.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_LATE_IMPORT = re.compile(r'import\("([^"]+)"\)')
_EXPORT = re.compile(r"^export (?=(?:async function|function|const|class) (\w+))", re.MULTILINE)
_STYLE = re.compile(r'<link rel="stylesheet" href="web/([^"]+)">')
_OUTSIDE = re.compile(r" *<(link|script) .*\n")


def _link(name: str, linked: dict[str, str]) -> str:
    """Add a module after its imports, as a function that returns its exports. Returns its variable's name."""
    variable = "module_" + re.sub(r"\W", "_", name)
    if name not in linked:

        def imported(path: str) -> str:
            return _link(posixpath.normpath(posixpath.join(posixpath.dirname(name), path)), linked)

        source = _IMPORT.sub(lambda match: f"const {match[1]} = {imported(match[2])};", assets()[name])
        source = _LATE_IMPORT.sub(lambda match: imported(match[1]), source)
        exports = ", ".join(_EXPORT.findall(source))
        linked[name] = f"const {variable} = (() => {{\n{_EXPORT.sub('', source)}\nreturn {{ {exports} }};\n}})();\n"
    return variable


def _csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def export(runs: Sequence[Run], why: dict[str, Any] | None = None) -> str:
    page, linked = assets()["index.html"], dict[str, str]()
    _link("app.js", linked)
    script, style = "".join(linked.values()), "".join(assets()[name] for name in _STYLE.findall(page))
    data = {"runs": [run_data(run) for run in runs], "files": [to_json(run) for run in runs], "why": why}
    # With no "<" left in it, no text can end the element that holds the data.
    embedded = json.dumps(msgspec.to_builtins(data), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    policy = f"{POLICY}; script-src {_csp_hash(script)}; style-src {_csp_hash(style)}"
    head, _, rest = _OUTSIDE.sub("", page).partition("</head>")
    return (
        f'{head}<meta http-equiv="Content-Security-Policy" content="{html.escape(policy)}">\n<style>{style}</style>\n'
        f'<script type="application/json" id="exported">{embedded}</script>\n<script type="module">{script}</script>\n'
        f"</head>{rest}"
    )
