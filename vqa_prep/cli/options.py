"""Options that several commands share, so that each has one name and one meaning."""

from typing import Annotated

from typer import Argument, Option

PreparedFolder = Annotated[
    str, Argument(metavar="DIR", help="A folder that vqa-prep has prepared.")
]
Output = Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder to write.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated."),
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="Where to compute: cpu, cuda, cuda:N, or auto (the default)."),
]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="How answers are scored: vqa, exact, consensus, any, anls, relaxed, choice, textvqa, "
        "aokvqa, vqamed or given. By default, the dataset's own metric.",
    ),
]
Normalize = Annotated[
    str | None,
    Option(
        metavar="vqa|plain",
        help="How answers are normalised: as VQA's script does, or only in case and spaces. "
        "By default, the dataset's own rule.",
    ),
]
