"""Writing a model's folder so that a reader, or a crash, never meets half of one."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.checkpoints.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, INDEX, WEIGHTS, Language
from tokenglass.engine.interrupts import interrupts_deferred
from tokenglass.errors import InputError
from tokenglass.train.curve import CURVE

PROVENANCE, STATE, HELD_OUT = "training.json", "training/state.safetensors", "training/held-out.txt"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
# In the order of writing: config.json makes a folder a model, and the state is what --resume trusts.
OWN_FILES = (
    *(*TOKENIZER_FILES, "generation_config.json", PROVENANCE, HELD_OUT, CURVE, INDEX, WEIGHTS),
    *(f"adapter/{ADAPTER_WEIGHTS}", f"adapter/{ADAPTER_CONFIG}", "config.json", STATE),
)
DRAFT = ".tokenglass-draft-"


def write_json(path: Path, data: Any) -> None:
    path.write_text(json.dumps(msgspec.to_builtins(data), indent=2) + "\n", encoding="utf-8")


def write_language(folder: Path, language: Language) -> None:
    (folder / "tokenizer.json").write_bytes(language.tokenizer.source.encode())
    write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **language.special_tokens}
    )
    if language.template:
        (folder / "chat_template.jinja").write_bytes(language.template.encode())


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@dataclass
class Output:
    folder: Path
    force: bool = False
    owned: bool = False  # what the folder holds is this training's own work

    @classmethod
    def claim(cls, out: str | os.PathLike[str], force: bool, *, owned: bool = False) -> "Output":
        """Whatever would stop the save is found now, before the work."""
        try:
            output = cls(Path(out).expanduser(), force, owned)
            output._check()
            nearest = next(path for path in (output.folder, *output.folder.absolute().parents) if path.exists())
        except (OSError, RuntimeError) as error:
            raise InputError(f"Cannot write to {out} ({error}). Give another --out.") from None
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest} is not a folder that can be written to. Give another --out.")
        return output

    def _check(self) -> None:
        found = next((name for name in reversed(OWN_FILES) if (self.folder / name).exists()), None)
        if found and not (self.force or self.owned):
            what, also = ("a checkpoint", "--resume to go on with it, ") if found == STATE else (found, "")
            raise InputError(f"{self.folder} already holds {what}. Give another --out, {also}or --force to replace it.")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Write files into the folder that this gives. They take their places, each whole, once all are written.

        An earlier model's files go only then, and files that are no part of a model stay.
        """
        for left_by_a_crash in self.folder.glob(f"{DRAFT}*") if self.owned or self.force else ():
            shutil.rmtree(left_by_a_crash, ignore_errors=True)
        draft = self.folder / f"{DRAFT}{secrets.token_hex(4)}"
        (draft / "training").mkdir(parents=True)
        try:
            yield draft
            written = [name for name in OWN_FILES if (draft / name).exists()]
            for name in written:
                _flush(draft / name)
            self._check()
            with interrupts_deferred():  # Ctrl-C here would cost both the old model and the new
                for name in () if self.owned else reversed(OWN_FILES):
                    (self.folder / name).unlink(missing_ok=True)
                for name in written:
                    (self.folder / name).parent.mkdir(exist_ok=True)
                    (draft / name).replace(self.folder / name)
                self.owned = True
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(self.folder)) from None  # not the draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)
