"""The `aranya` command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import aranya
from aranya.cli import terminal
from aranya.cli.describe import explain, inspect
from aranya.cli.drift import drift
from aranya.cli.evaluate import evaluate
from aranya.cli.export import export
from aranya.cli.importing import import_model
from aranya.cli.options import reads_a_table
from aranya.cli.predict import predict
from aranya.cli.tables import tables
from aranya.cli.train import train
from aranya.cuda.errors import DeviceError

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["--help", "-h"]})
for command in (train, predict, evaluate, drift, explain):
    app.command()(reads_a_table(command))
for command_on_model in (inspect, tables, export):
    app.command()(command_on_model)
app.command("import")(import_model)


@app.callback(invoke_without_command=True)
def _start(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Train decision trees, forests and boosted trees on a table, and use them.

    Start with: aranya train table.csv --target COLUMN --out model.aranya
    """
    if version:
        print(f"aranya {aranya.__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. ARANYA_TRACEBACK=1 lets errors through."""
    if arguments is None:
        arguments = sys.argv[1:]
        for stop in {"SIGTERM", "SIGHUP"}.intersection(dir(signal)):
            if signal.getsignal(signal.Signals[stop]) != signal.SIG_IGN:  # as under nohup
                signal.signal(signal.Signals[stop], signal.default_int_handler)  # Ctrl-C removes the temporary files
    arguments = list(arguments) or ["--help"]
    try:
        with terminal.checked_output(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.note(str(message))
            status = typer.main.get_command(app).main(arguments, "aranya", standalone_mode=False)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        return 1
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        if os.environ.get("ARANYA_TRACEBACK"):
            raise
        terminal.error(_describe(error))
        return getattr(error, "exit_code", 1)
    return status or 0


def _describe(error: Exception) -> str:
    if hasattr(error, "format_message"):  # a mistake in the command itself
        return f"{error.format_message()} See --help."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    if isinstance(error, ValueError | TypeError | OSError | ImportError | DeviceError):
        return str(error)
    return f"{type(error).__name__}: {error}. This may be a bug in Aranya; ARANYA_TRACEBACK=1 shows where."
