import io
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.files import read_text, write_whole
from tokenglass.base.wording import counted
from tokenglass.cli import options
from tokenglass.cli.terminal import progress_bar, tell, write_json

MODEL = Annotated[
    str | None,
    Option(
        "--model", "-m", metavar="MODEL", help="An embedding model: a hub name or a folder. [default: all-MiniLM-L6-v2]"
    ),
]


def _lines(text: str) -> list[str]:
    """Split at LF, CR and CRLF alone, so that vector n is that of line n in an editor."""
    return [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]


def main(
    texts: Annotated[
        list[str] | None, Argument(metavar="TEXT", help="One text or several, or - to read one from stdin.")
    ] = None,
    *,
    file: Annotated[
        list[Path] | None,
        Option(callback=options.wildcards, help="Embed this file's text, after any TEXT. Repeatable."),
    ] = None,
    lines: Annotated[bool, Option("--lines", help="Take each line as a text of its own.")] = False,
    prompt_name: Annotated[
        str | None, Option(metavar="NAME", help="Put this prompt of the model's before each text, such as query.")
    ] = None,
    dimensions: Annotated[int | None, Option(help="Keep the first so many numbers, scaled to length 1.")] = None,
    truncate: Annotated[bool, Option("--truncate", help="Cut a text that is too long, and do not refuse it.")] = False,
    context: Annotated[int | None, Option(help="The most tokens in a text. [default: as the model states]")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.npy", help="Write the vectors to this NumPy file, and do not print them.")
    ] = None,
    as_json: options.JsonOption = False,
    choice: Annotated[
        options.ModelChoice, options.OptionGroup(options.READING | {"model": MODEL}, options.ModelChoice)
    ],
) -> None:
    """Turn each text into a vector, and print it as a line of JSON.

    With no text and no file, it reads a pipe.

    \b
    Examples:
      tokenglass embed "The cat sat on the mat." "A kitten lay on the rug."
      tokenglass embed --file questions.txt --lines --out questions.npy
    """
    arguments = texts or ([] if file or sys.stdin.isatty() else ["-"])
    if arguments.count("-") > 1:
        raise InputError("Standard input can be read once. Give - in one place.")
    if out and (out.suffix != ".npy" or out.is_dir()):
        raise InputError(f"--out cannot be {out}. Give the name of a file that ends in .npy.")
    for name in filter(options.names_a_file, arguments):
        tell(f"{name} is embedded as text. To embed the file of that name, use --file.")
    given = [*map(options.prompt_text, arguments), *map(read_text, file or [])]
    if not any(given):
        raise InputError("There is nothing to embed. Give a text, - for stdin, or --file.")
    if lines:
        given = [line for text in given for line in _lines(text)]
        if blank := [n for n, line in enumerate(given, 1) if not line.strip()]:
            tell(f"{counted(len(blank), 'blank line')}, from line {blank[0]}: each gets a vector, like any other line.")

    import numpy as np

    embedder = tg.load_embedder(choice.model, context=context, **choice.local)
    with progress_bar("Embedding") as show:
        found = embedder.embed(given, prompt_name=prompt_name, dimensions=dimensions, truncate=truncate, progress=show)
    if out:
        np.save(data := io.BytesIO(), found.vectors)
        write_whole(out, data.getvalue())
    width = found.vectors.shape[1]
    if as_json:
        about = {"model": asdict(embedder.identity), "dimensions": width, "tokens": found.tokens}
        vectors = None if out else found.vectors.tolist()
        return write_json(about | {"notices": found.notices, "digest": found.digest, "vectors": vectors})
    for vector in () if out else found.vectors:
        write_json(vector.tolist())
    sizes = f"{counted(len(found), 'vector')} of {counted(width, 'number')} from {counted(sum(found.tokens), 'token')}"
    return tell(f"[{sizes}, digest {found.digest[:12]}]")
