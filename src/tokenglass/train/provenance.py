"""`training.json`: where a model came from."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tokenglass.runs.record import Identity
from tokenglass.train.corpus import Corpus
from tokenglass.train.curve import PROVENANCE, read_versioned

FORMAT = 1


@dataclass(frozen=True)
class Data:
    files: tuple[str, ...]  # names without their folders, since a checkpoint may be shared
    hash: str

    @classmethod
    def of(cls, corpus: Corpus) -> "Data":
        return cls(tuple(Path(name).name for name in corpus.names), corpus.hash())


@dataclass(frozen=True, kw_only=True)
class Provenance:
    format: int = FORMAT
    kind: str  # bpe, ngram or transformer
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    parent: Identity | None = None
    data: Data
    settings: dict[str, Any]


def read_provenance(folder: Path) -> Provenance:
    return read_versioned(folder / PROVENANCE, Provenance, FORMAT)
