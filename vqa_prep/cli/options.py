"""Options that several commands share, so that each has one name and one meaning."""

from typing import Annotated

from typer import Argument, Option

PreparedFolder = Annotated[str, Argument(metavar="DIR", help="A prepared folder.")]
Output = Annotated[str, Option("-o", "--output", metavar="DIR", help="The folder to write.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated."),
]
Device = Annotated[str | None, Option(metavar="D", help="auto (the default), cpu, cuda or cuda:N.")]
Metric = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="vqa, exact, consensus, any, anls, relaxed or choice; by default, the dataset's own.",
    ),
]
