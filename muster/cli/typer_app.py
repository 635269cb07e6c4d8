"""Runs Typer's commands with Muster's errors and exit statuses.

Calling a Typer would print its own errors, and end with its own status on Ctrl-C or a closed pipe. So this
module, and no other, drives the Click command underneath.
"""

import typer

from muster_core.model.errors import BadInput


def new_app(help: str | None = None) -> typer.Typer:
    """With plain help, and no options for shell completion."""
    return typer.Typer(help=help, add_completion=False, rich_markup_mode=None)


def run_command(app: typer.Typer, name: str, arguments: list[str]) -> int:
    """Returns the exit status. A wrong command line raises BadInput."""
    command = typer.main.get_command(app)
    # An app may hold several top-level commands, one command, or the subcommands of one.
    command = getattr(command, "commands", {}).get(name, command)
    if hasattr(command, "commands") and not arguments:
        arguments = ["--help"]
    try:
        with command.make_context(f"muster {name}", arguments, help_option_names=["-h", "--help"]) as context:
            command.invoke(context)
    except typer.Exit as end:
        return end.exit_code
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", f"muster {name}")
        raise BadInput(f"{error.format_message().rstrip('.')}; see `{path} --help`") from None
    return 0
