"""`tokenglass run`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokenglass.base.errors import InputError
from tokenglass.cli import options
from tokenglass.cli.answering import conclude, deliver, follow

app = typer.Typer()


@app.command()
@options.with_any_model
@options.with_settings(options.GENERATION)
def run(
    prompt: options.PromptArgument,
    *,
    settings: dict[str, Any],
    choice: options.ModelChoice,
    raw: options.RawOption = False,
    system: options.SystemOption = None,
    doc: options.DocOption = None,
    schema: Annotated[
        Path | None, typer.Option("--schema", metavar="FILE", help="Hold the answer to the JSON schema in this file.")
    ] = None,
    step: Annotated[bool, typer.Option("--step", help="Show each step's stages and draw, and pick the token.")] = False,
    no_record: Annotated[bool, typer.Option("--no-record", help="Keep this run out of the store.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run file instead of the answer.")] = False,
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
    if raw and system is not None:
        raise InputError("--system needs the chat template, which --raw switches off. Use one of them.")
    if step and prompt == "-":
        raise InputError("--step reads your choices from stdin, so the prompt cannot come from there. Give it as text.")
    if step and choice.endpoint is not None:
        raise InputError("--step needs a local model: an endpoint cannot be held at a step. Leave one of them out.")
    text = options.prompt_text(prompt)

    from tokenglass.api.fitting import fit_documents
    from tokenglass.api.model import Model
    from tokenglass.prompt.retrieval.documents import read_documents
    from tokenglass.sampling.schemas import read_schema

    documents, held = read_documents(doc or []), read_schema(schema) if schema else None
    model = choice.open(context=settings.get("context"))
    request = model.request(text, raw=raw, system=system, documents=documents, schema=held)
    prepared = model.prepare(fit_documents(model, request, settings), settings)
    if step and isinstance(model, Model):
        from tokenglass.cli.stepper import step_through

        deliver(result := step_through(model, prepared), not no_record, as_json)
    else:
        result = follow(model.start(prepared), not no_record, as_json)
    conclude(result, ", played back" if choice.offline else "")
