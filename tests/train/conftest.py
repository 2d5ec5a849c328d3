import json
from pathlib import Path

import pytest


@pytest.fixture
def prose():
    return Path(__file__).parents[1] / "samples/text.txt"


@pytest.fixture
def write(tmp_path):
    """`write(text)` or `write([objects], "x.jsonl")` saves a corpus and gives its path."""

    def save(content, name="corpus.txt"):
        text = content if isinstance(content, str) else "".join(json.dumps(line) + "\n" for line in content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save
