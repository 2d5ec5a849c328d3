import subprocess
import sys
from pathlib import Path

import pytest
import surface
from surface import breaks

RELEASED = set((Path(__file__).parent / "samples" / "surface-1.txt").read_text().splitlines())


def test_all_that_was_released_is_still_offered():
    """In a process of its own, since huggingface_hub fixes its cache's folder when it is imported."""
    done = subprocess.run([sys.executable, surface.__file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert breaks(RELEASED, set(done.stdout.splitlines())) == []


def test_the_keys_of_every_json_flag_are_held():
    commands = [item.removesuffix(" --json") for item in RELEASED if item.endswith(" --json")]
    unheld = [name for name in commands if not any(i.startswith(f"{name} ") and "--json ." in i for i in RELEASED)]
    assert len(commands) > 30
    assert unheld == ["tokenglass models delete"]  # another name for `models remove`


@pytest.mark.parametrize(
    "item",
    [
        "Toolbox",
        "load(threads)",
        "Document(text) is argument 2",
        "Model.engine",
        "why(a, b).fork.step",
        "tokenglass run --raw",
        "POST /v1/completions",
        "tokenglass next --json .top.probability",
    ],
)
def test_taking_an_item_away_is_a_break(item):
    assert breaks(RELEASED, RELEASED - {item}) == [item]


def test_an_addition_is_no_break_unless_it_is_required_of_old_callers():
    added = {"load(colour)", "tokenglass run --colour", "paint", "paint()", "paint(wall)", "paint(wall) is required"}
    assert breaks(RELEASED, (RELEASED | added) - {"beam(prompt) is required"}) == []
    for item in ("load(colour) is required", "tokenglass run --colour is required"):
        assert breaks(RELEASED, RELEASED | added | {item}) == [item]
