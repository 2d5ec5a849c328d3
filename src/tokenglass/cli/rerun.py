from dataclasses import replace
from typing import Annotated, Any

from typer import Option, Typer

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.cli import options
from tokenglass.cli.repeats import CheckedCommand

app = Typer()


class RerunCommand(CheckedCommand):
    """Typer cannot declare an option that both repeats and takes two values."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        next(parameter for parameter in self.params if parameter.name == "pairs").nargs = 2


def _model(run: "tg.Run", choice: options.ModelChoice, context: int | None) -> "tg.Model | tg.RemoteModel | None":
    """Open the model that the options ask for. None if they leave the run's as it is."""
    from tokenglass.api.recorded_model import quantized_at_load, recorded_place, rounded_activations

    if choice == options.ModelChoice(threads=choice.threads) or (
        run.exchange and not (choice.model or choice.endpoint)
    ):
        return None
    if choice.model is None and choice.endpoint:
        choice = replace(choice, model=run.model.name if run.exchange else None)
    elif choice.model is None:
        if run.model.adapter and not choice.adapter:
            raise InputError(f"Run {run.id} had an adapter. Give it again with --adapter, or do without by giving -m.")
        name, revision = recorded_place(run, run.trusted)
        quantize = choice.quantize or quantized_at_load(run.numerics)
        choice = replace(choice, model=name, revision=choice.revision or revision, quantize=quantize)
        if not quantize:
            choice = replace(choice, activations=choice.activations or rounded_activations(run.numerics))
    return choice.open(context=context)


@app.command("rerun", cls=RerunCommand)
@options.expanded
def main(
    run: options.RunArgument,
    *,
    pairs: Annotated[
        list[Any] | None,
        Option(
            "--replace",
            metavar="OLD NEW",
            parser=tuple,
            help="In messages, documents and tools' descriptions. Repeatable.",
        ),
    ] = None,
    system: Annotated[str | None, Option(help="A system prompt, in place of the run's.")] = None,
    tags: options.TagOptions,
    no_record: Annotated[bool, Option("--no-record", help="Keep the new run out of the store.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the run file instead of the answer.")] = False,
    interventions: options.InterventionOptions,
    plain: Annotated[
        bool, Option("--no-interventions", help="Drop the run's own ablations, patches and steering.")
    ] = False,
    settings: options.GenerationOptions,
    choice: options.AnyModelOptions,
) -> None:
    """Ask a run's request again, with another model, other settings or an edited prompt.

    What you do not change stays as it was, the model and the seed too. The new run names its parent.

    \b
    Example:
      tokenglass rerun last --replace "750 per year" "600 per year"
      tokenglass rerun last --temperature 0 --system "Answer from the passages."
      tokenglass rerun last --ablate 9.6
      tokenglass rerun last -m HuggingFaceTB/SmolLM2-1.7B-Instruct
    """
    from tokenglass.cli.answering import conclude, follow
    from tokenglass.explain.rerun import model_to_ask, request_with, start_rerun

    replacements = options.one_each("--replace", pairs or ())
    parent = tg.open_run(run)
    kept = () if plain else parent.request.interventions
    request = request_with(parent, system, replacements, tags, [*kept, *interventions])
    model = model_to_ask(parent, _model(parent, choice, settings.get("context")), choice.threads)
    result = follow(start_rerun(parent, request, model, settings), not no_record, as_json)
    conclude(result, f", asked again after {parent.id}")
