"""`demo`."""

import itertools
import time
from pathlib import Path

import typer

from vqa_prep.cli import options
from vqa_prep.cli.summary import print_result, printable
from vqa_prep.core.errors import UsageError
from vqa_prep.pipelines.options import RunOptions


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: vqa-prep demo -o demo-output")(demo)


def demo(output: options.Output = "demo-output") -> None:
    """Run all four stages on a few real photographs, and write the report."""
    import vqa_prep
    from vqa_prep.jobs.demo import demo_request, objects_found
    from vqa_prep.pipelines.prepare import prepare
    from vqa_prep.report.page import write_report
    from vqa_prep.store.folder import Folder
    from vqa_prep.store.publishing import check_output

    started, folder = time.monotonic(), Folder(output)
    if not folder.is_local:
        raise UsageError("The demo writes to a local folder. Give -o a path.")
    check_output(folder)
    request = demo_request(Path(folder.location("demo-input")))
    result = prepare(request, folder, RunOptions(workers=1))

    examples = vqa_prep.load(output, "train")
    width = max(map(len, examples.column("question").to_pylist()))
    for image, group in itertools.groupby(examples, lambda example: example["image_id"]):
        rows = list(group)
        print(printable(f"{image}: found {objects_found(folder, rows[0])}"))
        for row in rows:
            print(printable(f"  {row['question']:<{width}}  {row['query']}"))
    print("(The questions and answers are model-labelled.)\n")
    print_result(result, folder, output, time.monotonic() - started)
    report = Path(output, "report.html")
    write_report(folder, report)
    print(f"Open {report} in a browser to see the boxes, tokens and layouts.")
