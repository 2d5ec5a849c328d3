from dataclasses import asdict
from typing import Annotated

from typer import Argument, Context, Typer

from tokenglass.cli import options
from tokenglass.cli.terminal import write_report, write_result

app = Typer(name="models")
Name = Annotated[str, Argument(metavar="MODEL", help="A model's name or path.")]


@app.callback(invoke_without_command=True)
def overview(context: Context, as_json: options.JsonOption = False) -> None:
    """List, pull, describe and remove models.

    \b
    Example:
      tokenglass models describe HuggingFaceTB/SmolLM2-135M-Instruct
    """
    if options.called_bare(context):
        list_models(as_json)


@app.command("list")
def list_models(as_json: options.JsonOption = False) -> None:
    """List the models in the Hugging Face cache and in Ollama's store.

    \b
    Example:
      tokenglass models list --json
    """
    from rich.filesize import decimal

    from tokenglass.checkpoints.inventory import installed
    from tokenglass.models.families import FAMILIES

    found, lines = installed(), []
    width = max((len(model.name) for model in found), default=0)
    for model in found:
        family = f"{model.family} (not supported)" if model.family not in (None, *FAMILIES) else model.family or ""
        lines.append(f"{model.name:{width}}  {decimal(model.bytes):>9}  {model.format:11}  {family}".rstrip())
    none = "No model is on this machine yet. Get one with `tokenglass models pull NAME`."
    write_result({"models": [asdict(model) for model in found]}, "\n".join(lines), as_json, none)


@app.command()
def describe(
    name: Name,
    revision: options.RevisionOption = None,
    quantize: options.QuantizeOption = None,
    cache_type: options.CacheTypeOption = None,
    adapter: options.AdapterOption = None,
    skip_memory_check: options.SkipMemoryCheckOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Show a model's shape, context, memory needs and hashes. It is downloaded if need be.

    \b
    Example:
      tokenglass models describe HuggingFaceTB/SmolLM2-135M-Instruct --quantize q8
    """
    from tokenglass.api.load_plan import Variant
    from tokenglass.inspect import description

    variant = Variant(quantize, cache_type, adapter)
    write_report(description.describe(name, revision, variant, skip_memory_check), as_json)


@app.command()
def pull(
    name: Name,
    revision: options.RevisionOption = None,
    skip_memory_check: options.SkipMemoryCheckOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Download a model and check it, so that it runs offline.

    \b
    Example:
      tokenglass models pull HuggingFaceTB/SmolLM2-135M-Instruct
    """
    describe(name, revision, skip_memory_check=skip_memory_check, as_json=as_json)


@app.command("delete", hidden=True)  # the word that `runs` and `notes` use
@app.command()
def remove(name: Name, as_json: options.JsonOption = False) -> None:
    """Delete a model from the Hugging Face cache, which other programs share.

    \b
    Example:
      tokenglass models remove HuggingFaceTB/SmolLM2-135M-Instruct
    """
    from rich.filesize import decimal

    from tokenglass.checkpoints import inventory

    freed = inventory.remove(name)
    write_result({"removed": name, "bytes": freed}, f"Removed {name}, which frees {decimal(freed)}.", as_json)
