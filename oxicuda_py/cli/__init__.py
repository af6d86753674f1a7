"""The `oxicuda` command: options, messages and files around the library.

These modules import the numerical libraries only inside functions, so that `--help` is instant.
"""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from oxicuda_py import __version__
from oxicuda_py.cli import compiling, doctor, judging, serving, training
from oxicuda_py.cli.console import quiet_on_closed_pipe, run
from oxicuda_py.cli.options import with_option_groups

__all__ = ["main"]

_COMMANDS = (
    training.tune,
    serving.recommend,
    training.refit,
    judging.evaluate,
    serving.similar,
    serving.users,
    training.fit,
    training.update,
    serving.score,
    serving.explain,
    serving.export,
    judging.demo,
    doctor.doctor,
    compiling.compile,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    return run(lambda: _app()(words, prog_name="oxicuda", standalone_mode=False))


def _app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_oxicuda)
    for command in _COMMANDS:
        app.command()(quiet_on_closed_pipe(with_option_groups(command)))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"oxicuda {__version__}")
        raise typer.Exit


def _oxicuda(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Train SLIM or EASE on a log of what users did, on a GPU or a CPU, and recommend from it.

    `oxicuda tune orders -o model.npz`

    `oxicuda recommend model.npz orders -o recommendations.csv`
    """
