"""The `doctor` command, and how it prints its result."""

import json
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vqa_prep.cli import options
from vqa_prep.cli.summary import printable

if TYPE_CHECKING:
    from vqa_prep.regions.doctor import Diagnosis


def doctor(
    device: options.Device = None,
    weights: Annotated[
        str | None,
        typer.Option(metavar="FILE|HUB_ID", help="Check these weights for the butd detector."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check this machine's packages, GPUs and weights. Paste the output into a bug report."""
    from vqa_prep.regions.doctor import diagnose
    from vqa_prep.regions.settings import RegionSettings

    found = diagnose(RegionSettings(device=device or "auto", weights=weights))
    if as_json:
        print(json.dumps({"ok": not found.problems} | asdict(found), indent=1))
    else:
        _print(found)
    if found.problems:
        raise typer.Exit(1)


def _print(found: "Diagnosis") -> None:
    versions = ", ".join(f"{name}={version}" for name, version in found.versions.items())
    sections: dict[str, list[Any]] = {
        "versions": textwrap.wrap(versions, 68, break_on_hyphens=False),
        "machine": [found.machine],
        "GPUs": found.gpus or ["none"],
        "device": [found.device],
        "weights": [found.weights],
        "cat check": [found.weights_check],
        "tried": [_describe(trial) for trial in found.trials],
        "chosen": [_describe(found.path) if found.path else None],
        "missing": [f"{each['what']}: {each['command']}" for each in found.missing],
    }
    for title, lines in sections.items():
        for number, line in enumerate(filter(None, lines)):
            print(f"{'' if number else title:11}{printable(line)}")
    print()
    for problem in found.problems:
        print(f"Problem: {printable(problem)}")
    if not found.problems:
        print("Nothing is wrong.")


def _describe(trial: dict[str, Any]) -> str:
    """Return one line on a trial of a compute path: its error against float32, and its speed."""
    if trial.get("failure"):
        return f"{trial['path']}: failed"
    error = f"{trial['error']:.1e} from float32" if trial["error"] else "the reference"
    return f"{trial['path']}: {error}, {trial['images_a_second']:.3g} images a second"
