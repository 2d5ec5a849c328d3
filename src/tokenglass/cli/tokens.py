from typing import Annotated

from typer import Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import write_report


def main(
    text: options.TextArgument,
    model: Annotated[
        list[str] | None, Option("--model", "-m", help="A hub name, folder or file. Repeat it to compare tokenizers.")
    ] = None,
    revision: options.RevisionOption = None,
    chat: Annotated[bool, Option("--chat", help="Send the text through the chat template, as `run` does.")] = False,
    system: options.SystemOption = None,
    think: options.ThinkOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show how a text is cut into tokens.

    Only tokenizer files are downloaded.

    \b
    Example:
      tokenglass tokens "naïve café" -m openai-community/gpt2
    """
    found = tg.tokens(model, options.prompt_text(text), chat=chat, system=system, think=think, revision=revision)
    write_report(found, as_json)
