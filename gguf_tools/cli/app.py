"""The commands. Each imports the library's steps only when it runs, which keeps `--help` quick."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gguf_tools.cli.architectures import architectures
from gguf_tools.cli.batch import batch
from gguf_tools.cli.convert import convert
from gguf_tools.cli.inspect import inspect
from gguf_tools.cli.metadata import metadata
from gguf_tools.cli.probe import probe
from gguf_tools.cli.process import as_a_command
from gguf_tools.cli.verify import verify
from gguf_tools.version import __version__


class ConvertByDefault(TyperGroup):
    """Makes `gguf-convert SOURCE` mean `gguf-convert convert SOURCE`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {*self.commands, *(flag for option in self.get_params(ctx) for flag in option.opts)}
        if args and args[0] not in own:
            args = ["convert", *args]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        converting = self.commands["convert"].shell_complete(ctx, incomplete) if incomplete.startswith("-") else []
        return [*super().shell_complete(ctx, incomplete), *converting]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS] SOURCE [OUT]", "|", "COMMAND ..."]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        converting = sorted(self.commands["convert"].params, key=lambda each: each.param_type_name != "argument")
        for title, parameters in ("Converting", converting), ("Options", self.get_params(ctx)):
            with formatter.section(title):
                formatter.write_dl([record for each in parameters if (record := each.get_help_record(ctx))])
        self.format_commands(ctx, formatter)


app = typer.Typer(cls=ConvertByDefault, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(convert)
app.command()(batch)
app.command()(inspect)
app.command()(verify)
app.command()(metadata)
app.command()(probe)
app.command()(architectures)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gguf-convert {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Converts a safetensors checkpoint to GGUF for llama.cpp, with every scale applied exactly once."""


def main(arguments: Sequence[str] | None = None) -> None:
    with as_a_command():
        app(arguments, prog_name="gguf-convert")
