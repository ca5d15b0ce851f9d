"""The command line. Each command is the ``command`` of the module that bears its name."""

import ast
import gc
import importlib
import os
import signal
import sys
from pathlib import Path

import click

from knowngood.core.errors import KnowngoodError
from knowngood.core.redact import hide

# Loaded on demand, so that `pick` and `table` never pay for the builder's imports.
COMMANDS = (
    *(
        "init",
        "run",
        "plan",
        "render",
        "build",
        "check",
        "table",
        "pick",
        "shell",
        "publish",
        "fix",
        "compare",
        "bisect",
    ),
    *("find", "explain", "import", "merge", "export", "install", "wheel", "doctor", "clean", "schema"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{_module_of(cmd_name)}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """click's own would import every command, and cut each summary to one line."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in COMMANDS])


def _module_of(name: str) -> str:
    return "import_" if name == "import" else name


def _summary(name: str) -> str:
    """The first sentence of the command's docstring, read from its source."""
    module = ast.parse(Path(__file__).with_name(f"{_module_of(name)}.py").read_bytes())
    (function,) = (it for it in module.body if isinstance(it, ast.FunctionDef) and it.name == "command")
    return click.Command(name, help=ast.get_docstring(function)).get_short_help_str(limit=sys.maxsize)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="knowngood")
def cli() -> None:
    """Find the container of Python, torch, CUDA and mmcv that is proven to work on your hardware."""


def main() -> None:
    # By default Python looks for cycles after every 700 new objects, which imports and results soon make.
    gc.set_threshold(20_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = cli.main(prog_name="knowngood", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        status = 130
    except KnowngoodError as error:
        lines = (f"error: {error.message}", error.excerpt, error.fix)
        click.echo(hide("\n".join(line for line in lines if line)), err=True)
        status = error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except OSError as error:
        click.echo(hide(f"error: {error}"), err=True)
        status = 3
    sys.exit(status if isinstance(status, int) else 0)
