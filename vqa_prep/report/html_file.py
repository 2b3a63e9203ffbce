"""Write a command's page: one HTML file that holds its own style and pictures."""

from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from vqa_prep.core import files
from vqa_prep.core.errors import UsageError
from vqa_prep.core.version import __version__
from vqa_prep.report import limits


def page_path(command: str, target: files.Location, overwrite: bool) -> Path:
    """Return the path for a command's page, or raise if it must not be written there."""
    location = files.absolute(target)
    if files.is_url(location) or Path(location).is_dir():
        raise UsageError(f"{target}: give the name of a local file, such as {command}.html.")
    if not overwrite:
        mark = f'<meta name="generator" content="vqa-prep {command}'
        # Stored by an earlier release: reports whose mark has the version in place of `report`.
        mark = mark.removesuffix(" report")
        files.refuse_foreign(Path(location), mark.encode(), f"is not a page of `{command}`")
    return Path(location)


def write_html(
    path: Path,
    command: str,
    template: str,
    context: Mapping[str, Any],
    **filters: Callable[..., str],
) -> None:
    """Fill a template, such as `report/page.html`, and write it. Its values are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vqa_prep", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clip": limits.clip, "count": "{:,}".format, **filters}
    environment.globals |= {"command": command, "version": __version__, **context}
    style = resources.files("vqa_prep.report").joinpath("style.css").read_text("utf-8")
    content = environment.get_template(template).render(style=style)
    with files.atomic_path(path) as temporary:
        temporary.write_bytes(content.encode(errors="replace"))
