"""Time every command, Python call and Beam transform, on a small input and one ten times larger.

    python -m benchmarks.product [--scale 1] [--only PATTERN] [--commit COMMIT]

At scale 1 the small input has 20,000 VQA questions, 500 photographs with five questions each, and
200 images of 36x2048 features. Each case runs once in a new process, so its time includes the
imports. Images go through the `pixels` detector, so that this times all that is round the network;
regions.py times the networks. Later cases use the output of earlier ones, which --only must keep.
"""

import argparse
import re
import shlex
import tempfile
from pathlib import Path

from benchmarks.support import inputs
from benchmarks.support.data import REPOSITORY
from benchmarks.support.measuring import Failed, Measured, check_out, measure

_EXPORTS = ("anderson-tsv", "lxmert", "ban", "openvqa", "mmf", "oscar", "webdataset")
_CALLS = "prepare load batches add_regions tokenize lay_out parse_query evaluate extract"
_TRANSFORMS = "Tokenize ParseLayouts ScoreAnswers ExtractRegions"

# In each line, IN is the input's directory, and OUT one for the output.
_VQA = "prepare IN/q.json --annotations IN/a.json"
_LIGHT = "--set regions.detector=pixels --set tokens.glove=none"
_PHOTOS = f"prepare IN/qa.csv --images IN/photos {_LIGHT} -o OUT/csv"
_PICTURES = "prepare IN/qa.csv --images IN/photos --stages images,answers"
_BORROWED = "--set regions.from=OUT/imported --set tokens.glove=GLOVE"
_TWO_STAGES = "--stages tokens,answers --set tokens.glove=none"
_TWO = f"{_VQA} {_TWO_STAGES} -o OUT/two"
COMMANDS = {
    "--help": "--help",
    "prepare, three text stages": f"{_VQA} --set tokens.glove=GLOVE -o OUT/text",
    "prepare, nothing to do": f"{_VQA} --set tokens.glove=GLOVE -o OUT/text",
    "prepare, tokens and answers": _TWO,
    "prepare, another answers.top": f"{_TWO} --set answers.top=100",
    **{
        f"prepare, the same from {kind}": f"prepare IN/own.{kind} {_TWO_STAGES} -o OUT/own-{kind}"
        for kind in ("csv", "jsonl", "parquet")
    },
    "prepare --dry-run": f"{_PHOTOS} --dry-run",
    "prepare, CSV and photographs": _PHOTOS,
    "prepare, embedded photographs": f"prepare IN/hub {_LIGHT} -o OUT/hub",
    "prepare, images and answers": f"{_PICTURES} -o OUT/chat",
    "copies": "copies OUT/chat",
    **{f"export {name}": f"export {name} OUT/chat -o OUT/{name}" for name in ("hf", "llava")},
    "regions": "regions IN/photos --detector pixels -o OUT/regions",
    "tokens": "tokens IN/q.json --glove GLOVE -o OUT/tokens",
    "layouts, printing": "layouts IN/q.json",
    "layouts --stats": "layouts IN/q.json --stats",
    "layouts -o": "layouts IN/q.json -o OUT/layouts",
    "answers": "answers IN/a.json -o OUT/answers",
    "evaluate, a file": "evaluate IN/p.json IN/a.json",
    "evaluate, a folder": "evaluate IN/p.json OUT/text",
    "status": "status OUT/csv",
    "verify": "verify OUT/csv",
    "report": "report OUT/csv -o OUT/report.html",
    "import": "import anderson-tsv IN/f.tsv -o OUT/imported",
    "prepare, imported features": f"prepare IN/features.csv {_BORROWED} -o OUT/joined",
    "compare": "compare OUT/imported IN/f.tsv",
    **{f"export {name}": f"export {name} OUT/joined -o OUT/{name}" for name in _EXPORTS},
    **{
        f"train {name}": f"train {name} OUT/joined --preset small --set epochs=1 -o OUT/{name}"
        for name in ("nmn", "hiecoatt", "dfaf")
    },
    "predict": "predict OUT/nmn OUT/joined --split val -o OUT/val.json",
    "train nmn, on pixels": "train nmn OUT/csv --preset small --set epochs=1 -o OUT/pixels",
    "ask": "ask OUT/pixels IN/photos/0.jpg 'What color is the cat?'",
    "download --dry-run": "download vqa2 -o OUT/data --dry-run",
}
CASES = {name: f"-m vqa_prep {line}" for name, line in COMMANDS.items()} | {
    f"{kind}: {name}": f"CHECKOUT/benchmarks/calls.py {name} IN"
    for kind, names in (("Python", _CALLS), ("Beam", _TRANSFORMS))
    for name in names.split()
}
USUAL = {
    "prepare, tokens and answers": "-m benchmarks.usual text IN/q.json IN/a.json OUT/usual.pkl",
    "prepare, the same from csv": "-m benchmarks.usual table IN/own.csv OUT/usual.pkl",
    "evaluate, a file": "-m benchmarks.usual score IN/p.json IN/a.json",
    "import": "-m benchmarks.usual tsv IN/f.tsv",
}


def run(line: str, root: Path, checkout: Path) -> Measured:
    places = {"IN": root, "OUT": root / "out", "GLOVE": inputs.GLOVE, "CHECKOUT": REPOSITORY}
    words = [re.sub("|".join(places), lambda m: str(places[m[0]]), w) for w in shlex.split(line)]
    return measure(*words, checkout=checkout)


def write_inputs(root: Path, scale: float) -> Path:
    (root / "out").mkdir(parents=True)
    inputs.apart(inputs.write_vqa, root, int(20_000 * scale))
    inputs.apart(inputs.write_tables, root)
    inputs.apart(inputs.write_predictions, root, int(20_000 * scale))
    inputs.apart(inputs.write_pictured, root, int(500 * scale))
    inputs.apart(inputs.write_features, root, int(200 * scale))
    return root


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--commit", help="time this commit in place of the checkout")
    parser.add_argument("--small-only", action="store_true", help="skip the large input")
    options = parser.parse_args()
    sizes, failed = (1,) if options.small_only else (1, 10), 0
    with tempfile.TemporaryDirectory() as name:
        checkout = check_out(options.commit, Path(name, "code")) if options.commit else REPOSITORY
        roots = [write_inputs(Path(name, str(times)), options.scale * times) for times in sizes]
        measure("-m", "compileall", "-q", "vqa_prep", "pipelines", checkout=checkout)
        print("| Case | Small, s | Large, s | Growth | Peak, MB | The usual script takes |")
        print("|---|---|---|---|---|---|")
        for case in (case for case in CASES if re.search(options.only, case)):
            try:
                runs = [run(CASES[case], root, checkout) for root in roots]
            except Failed as failure:
                print(f"| {case} | failed: {str(failure).strip().splitlines()[-1][:100]} |||||")
                failed += 1
                continue
            small, large, usual = runs[0], runs[-1], ""
            if case in USUAL:
                theirs = (run(USUAL[case], root, REPOSITORY) for root in roots)
                ratios = (t.seconds / ours.seconds for t, ours in zip(theirs, runs, strict=True))
                usual = f"{' and '.join(f'{ratio:.1f}' for ratio in ratios)} times as long"
            figures = (
                f"{small.seconds:.1f} | {large.seconds:.1f} | {large.seconds / small.seconds:.1f}"
            )
            print(f"| {case} | {figures} | {large.megabytes:,.0f} | {usual} |", flush=True)
    if failed:
        raise SystemExit(f"{failed} cases failed.")


if __name__ == "__main__":
    main()
