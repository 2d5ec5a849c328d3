"""Writing a model's folder so that a reader, or a crash, never meets half of one."""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tokenglass.base.errors import InputError
from tokenglass.base.files import move_over, write_whole
from tokenglass.base.interrupts import interrupts_deferred
from tokenglass.base.notices import announce
from tokenglass.checkpoints.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, INDEX, WEIGHTS, Language
from tokenglass.train.curve import CURVE, PROVENANCE

STATE, HELD_OUT = "training/state.safetensors", "training/held-out.txt"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja")
# In the order of writing: config.json makes a folder a model, and the state is what --resume trusts.
OWN_FILES = (
    *(*TOKENIZER_FILES, "generation_config.json", PROVENANCE, HELD_OUT, CURVE, INDEX, WEIGHTS),
    *(f"adapter/{ADAPTER_WEIGHTS}", f"adapter/{ADAPTER_CONFIG}", "config.json", STATE),
)
DRAFT = ".tokenglass-draft-"
READY = "ready"  # in a draft that has begun to replace what its folder held: the names of its files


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


def _move_in(draft: Path, names: Iterable[str]) -> None:
    for name in names:
        (draft.parent / name).parent.mkdir(exist_ok=True)
        move_over(draft / name, draft.parent / name)


def _listed(draft: Path) -> list[str]:
    names = (draft / READY).read_text("utf-8", "replace").split()
    return [name for name in OWN_FILES if name in names]


def _swap(draft: Path) -> None:
    """Put a ready draft in the place of what its folder holds, going on from wherever an earlier try stopped."""
    written = _listed(draft)
    waiting = [name for name in written if (draft / name).exists()]
    for name in ("config.json", *reversed(OWN_FILES)):  # from here on the folder is no model, until it is the new one
        if name in waiting or name not in written:
            (draft.parent / name).unlink(missing_ok=True)
    _move_in(draft, waiting)
    (draft / READY).unlink()


def _finish_swaps(folder: Path) -> None:
    """Finish any save that was cut off. A whole model in the folder, untouched or put there since, stays."""
    for ready in list(folder.glob(f"{DRAFT}*/{READY}")):
        draft = ready.parent
        moved_in = "config.json" in _listed(draft) and not (draft / "config.json").exists()
        if not draft.is_symlink() and (moved_in or not (folder / "config.json").exists()):
            with interrupts_deferred():
                _swap(draft)
            shutil.rmtree(draft, ignore_errors=True)
            announce(f"An earlier save into {folder} was cut off. Its files have now been put in their places.")


@dataclass
class Output:
    folder: Path
    force: bool = False
    owned: bool = False  # what the folder holds is this training's own work

    @classmethod
    def claim(cls, out: str | os.PathLike[str], force: bool, *, resume: bool = False) -> "Output":
        """Check, before the work, that the folder can be saved to."""
        try:
            _finish_swaps(folder := Path(out).expanduser())
            output = cls(folder, force, owned=resume and (folder / STATE).is_file())
            output._check()
            nearest = next(path for path in (output.folder, *output.folder.absolute().parents) if path.exists())
        except (OSError, RuntimeError) as error:
            raise InputError(f"Cannot write to {out} ({error}). Give another --out.") from None
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest} is not a folder that can be written to. Give another --out.")
        return output

    def protect(self, files: Iterable[str]) -> None:
        """Refuse to overwrite data that has the name of a model's file, such as training.json."""
        own = {(self.folder.resolve() / name) for name in OWN_FILES}
        if lost := next((file for file in files if Path(file).resolve() in own), None):
            raise InputError(f"{lost} is the data, and would be replaced by a file of the model. Give another --out.")

    def _check(self) -> None:
        found = next((name for name in reversed(OWN_FILES) if (self.folder / name).exists()), None)
        if found and not (self.force or self.owned):
            what, also = ("a checkpoint", "--resume to go on with it, ") if found == STATE else (found, "")
            raise InputError(f"{self.folder} already holds {what}. Give another --out, {also}or --force to replace it.")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield a folder to write files into. They take their places, each whole, once all are written.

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
                if self.owned:
                    _move_in(draft, written)
                else:
                    write_whole(draft / READY, "\n".join(written).encode(), durable=True)
                    _swap(draft)
                self.owned = True
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(self.folder)) from None  # not the draft
        finally:
            if (draft / READY).exists():
                announce(f"Part of the new model is still in {draft}. The next training with this --out moves it in.")
            else:
                shutil.rmtree(draft, ignore_errors=True)
