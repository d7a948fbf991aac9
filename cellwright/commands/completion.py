"""`cellwright completion`."""

import click
from click.shell_completion import get_completion_class

from cellwright.cli import COMPLETE_VARIABLE, cli


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print a script that completes commands, flags, job ids and virtual clusters.

    \b
      eval "$(cellwright completion bash)"   # in ~/.bashrc, and likewise for zsh
      cellwright completion fish > ~/.config/fish/completions/cellwright.fish
    """
    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(completion(cli, {}, "cellwright", COMPLETE_VARIABLE).source())
