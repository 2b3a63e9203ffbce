"""Typer's command classes, with a `--help` that shows placeholders and no Python types."""

from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    """One command, such as `prepare`."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the words of the usage line, with DIR for Typer's {DIR}."""
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]


class Program(TyperGroup):
    """`vqa-prep` itself, which holds the commands."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_types(parameters: list[Any]) -> None:
    """Leave only the options' placeholders in the help's column of types.

    Typer has no setting for this. It writes `<bool>` beside a flag and `<str>` beside an argument.
    """
    for parameter in parameters:
        shown = parameter.metavar if isinstance(parameter, TyperOption) else None
        parameter.display_type_rich = lambda ctx, shown=shown: shown
