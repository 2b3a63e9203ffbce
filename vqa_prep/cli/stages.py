"""`prepare`, and the commands that run one stage of it. Their options are the API's keywords."""

from typing import Annotated

from typer import Argument, Option

from vqa_prep import api
from vqa_prep.cli import options
from vqa_prep.cli.running import Reading, Running, run

Text = str | None


def prepare(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A file or glob of questions, a Hugging Face dataset's folder, a prepared "
            "folder, a TOML config, or a shipped config such as vqa2.",
        ),
    ],
    output: options.Output,
    reading: Reading,
    running: Running,
    data: Annotated[
        Text, Option(metavar="ROOT", help="The folder that a config's paths are relative to.")
    ] = None,
    splits: Annotated[
        Text, Option(metavar="A,B", help="Only these splits of a config or dataset.")
    ] = None,
    images: Annotated[
        Text,
        Option("--images", metavar="IMAGES", help="The folder or zip of SOURCE's images."),
    ] = None,
    annotations: Annotated[
        Text, Option(metavar="FILE", help="The answers, if they are not in SOURCE.")
    ] = None,
    stages: Annotated[
        Text,
        Option(
            metavar="A,B",
            help="Run only these stages, of images, regions, tokens, layouts and answers.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="OTHER",
            help="Leave out the training questions whose picture is in OTHER: a split, a prepared "
            "folder, or a folder or zip of pictures. May be repeated.",
        ),
    ] = None,
    device: options.Device = None,
    metric: options.Metric = None,
) -> None:
    """Turn images, questions and answers into a folder of shards."""
    run(api.prepare, **locals())


def regions(
    source: Annotated[str, Argument(metavar="IMAGES", help="A folder or zip of images.")],
    output: options.Output,
    running: Running,
    detector: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="What finds the regions: butd (bottom-up attention, the default), detectron2, "
            "grid, open-vocab, detr or pixels.",
        ),
    ] = None,
    weights: Annotated[
        Text, Option(metavar="FILE|HUB_ID", help="The detector's weights, or their hub id.")
    ] = None,
    box_weights: Annotated[
        Text, Option(metavar="DIR|HUB_ID", help="For open-vocab: the OWL-ViT that finds boxes.")
    ] = None,
    config: Annotated[
        Text,
        Option("--detector-config", metavar="FILE", help="For detectron2: the model's config."),
    ] = None,
    boxes: Annotated[
        Text,
        Option(metavar="36|10-100", help="Boxes for each image: 36 (the default), or 10 to 100."),
    ] = None,
    size: Annotated[
        Text,
        Option(
            metavar="PX",
            help="Resize each image's short side to this; for grid and pixels, both sides.",
        ),
    ] = None,
    device: options.Device = None,
    precision: Annotated[
        Text,
        Option(
            metavar="TYPE",
            help="Compute in float32, mixed, float16, bfloat16, or auto (the default).",
        ),
    ] = None,
    dtype: Annotated[
        Text, Option(metavar="TYPE", help="Store features as float16 (the default) or float32.")
    ] = None,
    proposals: Annotated[
        Text,
        Option(
            metavar="N",
            help="Score only N candidate boxes, which is faster. butd scores 300 by default.",
        ),
    ] = None,
    cascade: Annotated[Text, Option(hidden=True)] = None,  # unmeasured with trained weights
    given_boxes: Annotated[
        Text, Option(metavar="FILE", help="Extract features for these boxes of your own.")
    ] = None,
    labels: Annotated[
        Text, Option(metavar="DIR", help="A folder of object and attribute names.")
    ] = None,
    names: Annotated[
        Text, Option(metavar="FILE", help="For open-vocab: words to name regions by, one a line.")
    ] = None,
) -> None:
    """Extract boxes and features from images."""
    run(api.prepare_stage, **locals(), stage="regions")


def tokens(
    source: Annotated[str, Argument(metavar="QUESTIONS", help="A file of questions.")],
    output: options.Output,
    reading: Reading,
    running: Running,
    glove: Annotated[
        Text, Option(metavar="NAME|FILE|none", help="Word vectors; 6B.300d by default.")
    ] = None,
    length: Annotated[
        Text, Option(metavar="N", help="Cut or pad each question to N tokens; 14 by default.")
    ] = None,
) -> None:
    """Tokenise questions, and build the word vocabulary and its GloVe matrix."""
    run(api.prepare_stage, **locals(), stage="tokens")


def answers(
    source: Annotated[str, Argument(metavar="ANNOTATIONS", help="A file with answers.")],
    output: options.Output,
    reading: Reading,
    running: Running,
    min_count: Annotated[
        Text, Option(metavar="N", help="Keep the answers seen at least N times.")
    ] = None,
    top: Annotated[Text, Option(metavar="N", help="Keep the N commonest answers.")] = None,
    vocab: Annotated[
        Text,
        Option(metavar="FILE", help="Use this list of answers as the vocabulary, in its order."),
    ] = None,
    normalize: options.Normalize = None,
    metric: options.Metric = None,
) -> None:
    """Build the answer vocabulary and each question's soft scores."""
    run(api.prepare_stage, **locals(), stage="answers")
