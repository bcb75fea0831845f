"""The `wavemdp` command."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from wavemdp import __version__
from wavemdp.core.support.errors import ConvergenceError, DataError, ModelError

_COMMANDS = "check solve plan simulate learn estimate compare sweep reproduce fit replay export"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"wavemdp {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Solve and learn the MDPs of wireless networks.

    MODEL is a built-in name (multi-access, arq), a .py file that defines model(...), a saved
    model, or gym:ID. Words of the form name=value after it set its parameters.
    """


def _app(words: Sequence[str]) -> typer.Typer:
    """The commands. Building options takes time, so only those named in `words` get theirs."""
    app = typer.Typer(
        callback=_top,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in _COMMANDS.split():
        command = getattr(import_module(f"wavemdp.cli.{name}"), name)
        app.command(name, help=command.__doc__)(command if name in words else lambda: None)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake gets one message and exit code 2."""
    if arguments is None:  # the process is ours, and collecting its imports costs a fifth of a run
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"Note: {message}", file=sys.stderr
            )
            _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="wavemdp")
    except (ModelError, DataError, ConvergenceError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
