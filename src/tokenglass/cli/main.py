"""The `tokenglass` command. Exit status: 0 on success, 1 when a check or a run fails, 2 for bad input."""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from tokenglass import __version__
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.notices import log
from tokenglass.cli import repeats
from tokenglass.cli.options import expanded
from tokenglass.cli.terminal import tell

COMMANDS = (
    *("run", "chat", "serve", "tokens", "next", "score", "beam", "embed", "runs", "traces", "show", "replay"),
    *("rerun", "branch", "why", "notes", "bill", "sample", "eval", "train", "models", "bench"),
)


def tokenglass(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """A local language-model engine that shows its work.

    \b
    Example:
      tokenglass run "Why is the sky blue?"
      tokenglass show last
      tokenglass why last
    """
    if version or context.invoked_subcommand is None:
        print(f"tokenglass {__version__}" if version else context.get_help())
        raise typer.Exit


def _app_of(name: str) -> typer.Typer:
    """Return the `app` of a command's module, or if it has none, one made from its function `main`."""
    module = import_module(f"tokenglass.cli.{name}")
    if (app := getattr(module, "app", None)) is None:
        app = typer.Typer()
        app.command(name)(expanded(module.main))
    app.info.cls = repeats.CheckedGroup
    for command in app.registered_commands:
        if not (command.cls and issubclass(command.cls, repeats.CheckedCommand)):
            command.cls = repeats.CheckedCommand
    return app


def application(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(tokenglass)
    for name in commands:
        app.add_typer(_app_of(name))
    return app


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def invoke(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    handler = _Notices()
    log.addHandler(handler)
    try:
        app = application(set(arguments[:1]) & set(COMMANDS) or COMMANDS)  # each command takes time to set up
        status = app(arguments, prog_name="tokenglass", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0)
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        tell(f"error: {message}{'' if message.endswith('?') else '.'} See --help.")
        return 2
    except TokenglassError as error:
        tell(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except MemoryError:
        tell("error: Memory ran out. Use a smaller model or a shorter text, or free some memory.")
        return 1
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            tell(
                f"error: {error.strerror or error}: {error.filename or 'the output'}. Check its space and permissions."
            )
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again as it flushes at exit
        return 1
    finally:
        log.removeHandler(handler)


def main() -> NoReturn:
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())  # it is None if the caller closed it
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding, newline = (None, None) if stream.isatty() else ("utf-8", "\n")
            stream.reconfigure(errors="backslashreplace", encoding=encoding, newline=newline)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle pool would take CPU at start; BLAS is never used
    gc.set_threshold(20_000)  # at the usual 700, collecting takes a tenth of the imports' time
    status = invoke(sys.argv[1:])
    gc.freeze()  # or Python searches all that was imported for cycles as it exits
    sys.exit(status)
