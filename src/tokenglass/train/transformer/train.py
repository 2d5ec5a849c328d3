"""`train transformer`: from scratch, or from a model that exists, in full or by LoRA."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import whole
from tokenglass.checkpoints.sources import local_path
from tokenglass.display.report import Report
from tokenglass.display.tables import facts
from tokenglass.kernels.machine import default_threads
from tokenglass.runs.record import Identity
from tokenglass.train.corpus import AnyPath, Files
from tokenglass.train.curve import Curve, OnStep
from tokenglass.train.measures import HeldOut
from tokenglass.train.output import Output
from tokenglass.train.transformer.config import TrainingConfig, checked_options
from tokenglass.train.transformer.examples import Windows
from tokenglass.train.transformer.job import TrainingJob, new_job, resumed_job
from tokenglass.train.transformer.step_report import StepReport

EXTRA = ("torch", "transformers", "peft")
FEWEST_TOKENS, FEW_TOKENS = 64, 20_000  # of running text, for a new model
METHODS = {"scratch": "from scratch", "full": "in full, from", "lora": "by LoRA, from"}


@dataclass(frozen=True, repr=False)
class TrainedTransformer(Report):
    folder: str | None  # None: one step was explained, and nothing saved
    parent: Identity | None
    data_hash: str
    settings: TrainingConfig
    parameters: int  # that were trained
    tokens: int  # in one pass over the data
    held_out: HeldOut | None
    curve: Curve
    lesson: StepReport | None

    def __rich__(self) -> RenderableType:
        if self.folder is None and self.lesson:
            return self.lesson
        points, method = self.curve.points, METHODS[self.settings.method]
        best = min(self.curve.checks, key=lambda check: check.loss or 0, default=None)
        note = None
        if best and best.loss and self.held_out and (self.held_out.loss or 0) > 1.02 * best.loss:
            note = f"The held-out loss was lowest at step {best.step:,}. Use fewer --steps, or more data."
        return facts(
            {
                "saved": self.folder,
                "trained": f"{self.parameters:,} parameters, {method}"
                + (f" {self.parent.name}" if self.parent else ""),
                "data": f"{self.tokens:,} tokens, hash {self.data_hash[:12]}",
                "steps": f"{len(points):,}; the batch's loss went from {points[0].loss:.4f} to {points[-1].loss:.4f}",
                "held out": str(self.held_out or "nothing"),
                "note": note,
            }
        )


def require_extra() -> None:
    if missing := [name for name in EXTRA if not find_spec(name)]:
        raise InputError(
            f"Training a transformer needs the train extra, and {missing[0]} is not installed. "
            "In tokenglass's checkout, run `pip install '.[train]'`."
        )


def _claim(out: AnyPath | None, parent: AnyPath | None, resume: bool, force: bool, explain: bool) -> Output | None:
    if out is None:
        if not explain or resume or force:
            raise InputError(
                "Give the checkpoint's folder with --out. To see one step and save nothing, give --explain alone."
            )
        return None
    if resume and force:
        raise InputError("--resume goes on with a checkpoint, and --force replaces it. Use one of them.")
    if parent is not None and (path := local_path(str(parent))) and path.resolve() == Path(out).expanduser().resolve():
        raise InputError("--out is the folder of the model to start from, which must stay as it is. Give another.")
    output = Output.claim(out, force, resume=resume)
    if resume and not output.owned:
        announce(f"{out} holds no saved step, so training starts from the beginning.")
    return output


def _check_text_length(job: TrainingJob) -> None:
    tokens = job.dataset.tokens
    if not job.base and isinstance(job.dataset.examples, Windows) and tokens < FEW_TOKENS:
        if tokens < FEWEST_TOKENS:
            raise InputError(
                f"The text is too short to train on: it has {tokens} tokens, and a new model needs {FEWEST_TOKENS} at "
                "the very least. Give more text, or add --lines to learn each line as a whole."
            )
        announce(f"The text has just {tokens:,} tokens, so the model will mostly learn it by heart.")


def train_transformer(
    files: Files,
    out: AnyPath | None = None,
    *,
    parent: AnyPath | None = None,
    revision: str | None = None,
    lora: bool = False,
    resume: bool = False,
    force: bool = False,
    explain: bool | Callable[[StepReport], None] = False,
    save_every: int | None = None,
    threads: int | None = None,
    progress: OnStep | None = None,
    **settings: Any,
) -> TrainedTransformer:
    """Train on text or chat JSON Lines, and keep a checkpoint in the folder `out`. The settings are the command's.

    `explain` reports one step in detail, and a function is given that report at once; with no `out`, that step is all.
    `progress(point, steps, check)` is called after every step.
    """
    require_extra()
    given = checked_options(settings)
    save_every = None if save_every is None else whole("save_every", save_every, 1, 1_000_000)
    cores = default_threads() if threads is None else whole("threads", threads, 1, 1024)
    output = _claim(out, parent, resume, force, bool(explain))
    if output and output.owned:
        job = resumed_job(files, output.folder, parent, revision, lora, given, cores)
    else:
        job = new_job(files, parent, revision, lora, given, cores)
        if output:
            output.protect(job.held.names)
            _check_text_length(job)

    from tokenglass.train.transformer.loop import TrainingLoop, limit_threads, torch_threads
    from tokenglass.train.transformer.saving import restore
    from tokenglass.train.transformer.trainer import Trainer

    config, origin, report = job.config, job.provenance.parent, None
    curve = Curve(
        started=job.provenance.started, method=config.method, parent=origin.name if origin else None, steps=config.steps
    )
    with torch_threads(cores):
        trainer = Trainer(job)
        if output and output.owned:
            curve = restore(trainer, output.folder, threads)
            announce(f"The checkpoint has {len(curve.points):,} of its {config.steps:,} steps.")
        elif threads is None:
            limit_threads(trainer)
        loop = TrainingLoop(trainer, curve, output, progress)
        if len(curve.points) == config.steps:
            loop.test()
        elif explain:
            report = loop.explained_step()
            if callable(explain):
                explain(report)
        if output:
            loop.run(save_every)
    return TrainedTransformer(
        folder=str(output.folder) if output else None,
        parent=origin,
        data_hash=job.provenance.data.hash,
        settings=config,
        parameters=sum(parameter.numel() for parameter in trainer.parameters.values()),
        tokens=job.dataset.tokens,
        held_out=loop.held_out,
        curve=loop.so_far(),
        lesson=report,
    )
