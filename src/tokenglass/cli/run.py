from pathlib import Path
from typing import Annotated

from typer import Option

import tokenglass as tg
from tokenglass.base.errors import ContextLengthError, InputError
from tokenglass.cli import options


def main(
    prompt: options.PromptArgument,
    *,
    prompting: options.PromptOptions,
    schema: Annotated[
        Path | None, Option("--schema", metavar="FILE", help="Hold the answer to the JSON schema in this file.")
    ] = None,
    tags: options.TagOptions,
    step: Annotated[bool, Option("--step", help="Show each step's stages and draw, and pick the token.")] = False,
    no_record: Annotated[bool, Option("--no-record", help="Keep this run out of the store.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the run file instead of the answer.")] = False,
    interventions: options.InterventionOptions,
    settings: options.GenerationOptions,
    choice: options.AnyModelOptions,
) -> None:
    """Answer a prompt, token by token, and record the run.

    Settings left unset come from the model's generation_config.json.

    \b
    Example:
      tokenglass run "Why is the sky blue?" --temperature 0.7 --seed 1
      tokenglass run "What is the hotel limit?" --doc travel.txt
      tokenglass run "Describe Oslo in JSON." --schema examples/city.json
      tokenglass run "Name a river." --endpoint http://localhost:8080/v1
    """
    if prompting.raw and prompting.system is not None:
        raise InputError("--system needs the chat template, which --raw switches off. Use one of them.")
    if step and prompt == "-":
        raise InputError("--step reads your choices from stdin, so the prompt cannot come from there. Give it as text.")
    if step and choice.endpoint is not None:
        raise InputError("--step needs a local model: an endpoint cannot be held at a step. Leave one of them out.")
    text = options.prompt_text(prompt)

    from tokenglass.api.embedding import ranker_for
    from tokenglass.api.fitting import prepare_fitted
    from tokenglass.api.refusal import is_recordable, pointing_to, refused_run
    from tokenglass.cli.answering import conclude, deliver, follow

    arguments = prompting.read(choice.threads)
    ranker = ranker_for(arguments.pop("embedder", None))
    if schema:
        from tokenglass.sampling.schemas import read_schema

        arguments["schema"] = read_schema(schema)
    model = choice.open(context=settings.get("context"))
    request = model.request(text, tags=tags, interventions=interventions, **arguments)
    try:
        prepared = prepare_fitted(model, request, settings, ranker)
    except ContextLengthError as error:
        if not no_record and isinstance(model, tg.Model) and is_recordable(request, model.context):
            refused = refused_run(model, request, settings, str(error))
            if tg.Store().keep(refused):
                raise ContextLengthError(pointing_to(refused)) from None
        raise
    if step and isinstance(model, tg.Model):
        from tokenglass.cli.stepper import step_through

        deliver(result := step_through(model, prepared), not no_record, as_json)
    else:
        result = follow(model.start(prepared), not no_record, as_json)
    conclude(result, ", played back" if choice.offline else "")
