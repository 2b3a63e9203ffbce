"""`python -m vqa_prep.models train|predict`: for torchrun, and where typer is not installed."""

import argparse
import sys
from pathlib import Path

from vqa_prep.core.errors import UsageError, VqaPrepError
from vqa_prep.core.progress import say
from vqa_prep.core.settings import parse_assignments
from vqa_prep.models.settings import SETTINGS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m vqa_prep.models", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser("train", help="as `vqa-prep train`")
    train.add_argument("model", choices=SETTINGS)
    train.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    train.add_argument("--preset")
    train.add_argument("--train-splits", default="")
    train.add_argument("--val-split")
    predict = commands.add_parser("predict", help="as `vqa-prep predict`")
    predict.add_argument("run", type=Path)
    predict.add_argument("--split", required=True)
    predict.add_argument("--checkpoint", default="best")
    predict.add_argument("--overwrite", action="store_true")
    for command in (train, predict):
        command.add_argument("folder")
        command.add_argument("--device")
        command.add_argument("-o", "--output", type=Path, required=True)
    return parser.parse_args()


def run_command(args: argparse.Namespace) -> object:
    from vqa_prep.models.predicting import write_predictions
    from vqa_prep.models.training import train

    if args.command == "predict":
        return write_predictions(
            args.run,
            args.folder,
            args.split,
            args.output,
            args.checkpoint,
            args.device or "auto",
            args.overwrite,
        )
    return train(
        args.model,
        args.folder,
        args.output,
        parse_assignments(args.set) | ({"device": args.device} if args.device else {}),
        preset=args.preset,
        train_splits=args.train_splits.replace(",", " ").split(),
        val_split=args.val_split,
    )


def main() -> int:
    try:
        if summary := run_command(parse_arguments()):
            print(summary)
    except (VqaPrepError, OSError) as error:
        say(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        say("Interrupted. The same command goes on from the last checkpoint.")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
