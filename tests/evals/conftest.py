from pathlib import Path

import pytest

import tokenglass as tg

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def quiz():
    """Greedy, it gets France and Australia right. Told of the largest city, it gets just France."""
    return tg.load(EXAMPLES / "quiz.json")


@pytest.fixture
def capitals():
    return EXAMPLES / "capitals.csv"
