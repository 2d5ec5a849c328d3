"""Rules of the layout that import-linter cannot state."""

import ast
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "tokenglass"
TREES = {path.relative_to(SOURCE): ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE.rglob("*.py")}
UP_TO_API = (
    "base",
    "kernels",
    "text",
    "checkpoints",
    "models",
    "sampling",
    "runs",
    "engine",
    "prompt",
    "remote",
    "api",
)


def test_the_folders_after_api_leave_the_engine_alone():
    uses = {
        path
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in ("engine", "_engine")
    }
    assert Path("api/model.py") in uses
    assert [path for path in uses if path.parts[0] not in UP_TO_API] == []


def test_each_class_name_is_defined_once():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
