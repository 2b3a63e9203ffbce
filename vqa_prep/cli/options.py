"""Options that several commands share, so that each has one name and one meaning."""

from typing import Annotated

from typer import Argument, Option

_INPUT, _RUNNING = "Reading the input", "Running"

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
    Option(metavar="NAME", help="vqa, exact, consensus or any; by default, the dataset's own."),
]


def _input(metavar: str, text: str, *names: str) -> object:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=_INPUT)


def _running(
    text: str, *names: str, metavar: str | None = None, least: int | None = None
) -> object:
    return Option(*names, metavar=metavar, min=least, help=text, rich_help_panel=_RUNNING)


Split = Annotated[str | None, _input("NAME", "The split that the questions belong to.")]
InputFormat = Annotated[str | None, _input("NAME", "The dataset format, if not recognised.")]
ImageColumn = Annotated[str | None, _input("NAME", "The column of image files.")]
QuestionColumn = Annotated[str | None, _input("NAME", "The column of questions.")]
AnswerColumn = Annotated[str | None, _input("NAME", "The column of answers.")]
IdColumn = Annotated[str | None, _input("NAME", "The column of question ids.")]
SplitColumn = Annotated[str | None, _input("NAME", "The column of split names.")]
Encoding = Annotated[str | None, _input("NAME", "The text encoding, if it is not Unicode.")]
ValFraction = Annotated[float | None, _input("F", "Put this share of the images in a val split.")]
SplitBy = Annotated[str | None, _input("NAME", "Keep rows with one value of this column together.")]

Workers = Annotated[
    int | None,
    _running("Worker processes; by default, as suits the machine.", metavar="N", least=1),
]
ShardSize = Annotated[int | None, _running("Images or questions in a shard.", metavar="N", least=1)]
Scheduler = Annotated[str | None, _running("Run on this Dask cluster.", metavar="ADDRESS")]
Task = Annotated[str | None, _running("Do only share I of N, counting from 0.", metavar="I/N")]
Finish = Annotated[
    bool, _running("Finish after --task runs, or name the missing shards.", "--finish")
]
Slurm = Annotated[int | None, _running("Submit a Slurm array of N tasks.", metavar="N", least=1)]
Sbatch = Annotated[
    list[str] | None, _running('Options for sbatch, such as "--time=4:00:00".', metavar="OPTIONS")
]
DryRun = Annotated[
    bool, _running("Tell the counts, downloads and disk space, or the Slurm script.", "--dry-run")
]
Overwrite = Annotated[
    bool, _running("Replace what the folder holds, where it conflicts.", "--overwrite")
]
AllowMissing = Annotated[
    bool, _running("Go on even if most images of a split are missing.", "--allow-missing")
]
BeamOptions = Annotated[
    list[str] | None, Argument(metavar="[-- BEAM_OPTIONS]", help="Passed on to Beam.")
]
