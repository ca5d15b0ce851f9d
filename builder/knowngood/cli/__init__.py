"""The command line. Each command is the ``command`` of the module that bears its name."""

import gc
import importlib
import os
import signal
import sys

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
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"{__name__}.{module}").command
        # click cuts a summary to one line unless it is given as `short_help`, which it wraps.
        command.short_help = command.get_short_help_str(limit=sys.maxsize)
        return command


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
