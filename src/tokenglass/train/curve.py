"""The loss curve that training leaves in a checkpoint, and the list of checkpoints trained here. Needs no torch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from tokenglass.base.errors import InputError
from tokenglass.base.files import read_json, write_whole
from tokenglass.base.notices import announce
from tokenglass.base.paths import data_folder
from tokenglass.checkpoints.hashes import hash_of

FORMAT = 1
CURVE, PROVENANCE = "loss-curve.json", "training.json"
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Point:
    step: int  # from 1
    loss: float  # on that step's batch, in nats a token
    learning_rate: float
    gradient_norm: float  # before clipping


@dataclass(frozen=True)
class Check:
    step: int
    loss: float | None  # on the held-out text, if there is any
    bits_per_byte: float | None
    sample: str


OnStep = Callable[[Point, int, Check | None], None]


@dataclass(frozen=True, kw_only=True)
class Curve:
    format: int = FORMAT
    started: str
    method: str  # scratch, full or lora
    parent: str | None
    steps: int  # planned
    points: tuple[Point, ...] = ()
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Training:
    format: int = FORMAT
    id: str
    folder: str
    process: tuple[int, float] | None = None  # its id and the time it began, while it trains

    @property
    def running(self) -> bool:
        """Whether the process is still there. One that was killed could not say that it stopped."""
        with suppress(psutil.Error, ValueError, OverflowError):
            if self.process and (found := psutil.Process(self.process[0])).status() != psutil.STATUS_ZOMBIE:
                return abs(found.create_time() - self.process[1]) < 2  # or its id has gone to another
        return False


def read_versioned(path: Path, kind: type[T], version: int) -> T:
    data = read_json(path)
    if data.get("format") != version:
        raise InputError(f"{path} is not in format {version}, which this release reads. Upgrade tokenglass.")
    try:
        return msgspec.json.decode(msgspec.json.encode(data), type=kind)  # by way of text, which has no NaN
    except (msgspec.ValidationError, UnicodeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. Get a fresh copy.") from None


def read_curve(folder: Path) -> Curve:
    return read_versioned(folder / CURVE, Curve, FORMAT)


def register(folder: Path, *, running: bool = False) -> None:
    place, own = str(folder.resolve()), psutil.Process()
    training = Training(id=hash_of(place)[:16], folder=place, process=(own.pid, own.create_time()) if running else None)
    try:
        write_whole(data_folder() / "trainings" / f"{training.id}.json", msgspec.json.encode(training))
    except (OSError, UnicodeError) as error:
        announce(f"The checkpoint is saved, but the inspector will not list it ({error}).")


def write_curve(folder: Path, curve: Curve) -> None:
    write_whole(folder / CURVE, msgspec.json.encode(curve))
    register(folder, running=True)


def known_trainings() -> list[Training]:
    """Return the trainings whose model is still there, the latest first."""
    found = []
    for pointer in (data_folder() / "trainings").glob("*.json"):
        with suppress(InputError, OSError, ValueError):
            training = read_versioned(pointer, Training, FORMAT)
            files = (Path(training.folder) / name for name in (CURVE, PROVENANCE))  # a count model has no curve
            found.append((max(file.stat().st_mtime for file in files if file.exists()), training))
    return [training for _, training in sorted(found, key=lambda pair: -pair[0])]
