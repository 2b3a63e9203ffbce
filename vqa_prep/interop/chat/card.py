"""Write the README.md of a chat export: its files, its sources, and their credit."""

import posixpath
from typing import Any
from urllib.parse import quote

import yaml

from vqa_prep.core import globs
from vqa_prep.core.version import __version__
from vqa_prep.interop.chat.splits import ChatSplit
from vqa_prep.interop.contents import Contents
from vqa_prep.interop.formats import ExportOptions
from vqa_prep.interop.target import Output

# By input format. A user's own table may hold any dataset, so it gets no credit from us.
_CREDITS = {
    "vqa": "In the layout of VQA (Antol et al., 2015; Goyal et al., 2017)",
    "vqa1": "VQA (Antol et al., 2015), on COCO's photographs",
    "vqa2": "VQA v2 (Goyal et al., 2017), on COCO's photographs",
    "okvqa": "OK-VQA (Marino et al., 2019), on COCO's photographs",
    "aokvqa": "A-OKVQA (Schwenk et al., 2022), on COCO's photographs",
    "cocoqa": "COCO-QA (Ren et al., 2015), on COCO's photographs",
    "gqa": "GQA (Hudson and Manning, 2019), on Visual Genome's photographs",
    "genome": "Visual Genome (Krishna et al., 2017)",
    "vizwiz": "VizWiz (Gurari et al., 2018)",
    "textvqa": "TextVQA (Singh et al., 2019), on Open Images' photographs",
    "clevr": "CLEVR (Johnson et al., 2017)",
    "shapes": "SHAPES (Andreas et al., 2016)",
    "easyvqa": "easy-VQA (Victor Zhou)",
    "docvqa": "DocVQA (Mathew et al., 2021)",
    "infographicvqa": "InfographicVQA (Mathew et al., 2022)",
    "chartqa": "ChartQA (Masry et al., 2022)",
}


def card_file(
    contents: Contents, options: ExportOptions, splits: list[ChatSplit], files: str, layout: str
) -> Output:
    """Return the dataset card. `files` is a split's glob, with {} for its name."""
    header = {
        "task_categories": ["visual-question-answering"],
        "configs": contents.card_config(options, files, (split.name for split in splits)),
    }
    lines = [f"---\n{yaml.safe_dump(header, sort_keys=False)}---", ""]
    lines += ["# Questions about pictures", "", f"Exported by vqa-prep {__version__}. {layout}", ""]
    lines += ["## Sources and credit", ""]
    lines += ["| Split | From | Questions | Read from | Credit |", "|---|---|---|---|---|"]
    for split in splits:
        for part in split.parts:
            about = contents.manifest.splits[str(part.source)]
            credit = _CREDITS.get(about.get("format", ""), "The makers of these files")
            cells = split.name, part.source, f"{part.rows:,}", _file_names(about), credit
            lines.append(f"| {' | '.join(map(str, cells))} |")
    lines += ["", "The questions, answers and pictures keep their makers' licences and credit.", ""]
    return Output("README.md", lambda path: path.write_text("\n".join(lines), "utf-8"))


def _file_names(about: dict[str, Any]) -> str:
    """Name a split's input files without their folders, which would show where they lay."""
    names = [
        posixpath.basename(place.partition("?")[0].rstrip("/"))
        for source in about.get("sources", {}).values()
        for place in globs.places(source["location"])
    ]
    if root := about.get("declared", {}).get("root"):  # a repository, whose name is the dataset's
        names.insert(0, posixpath.basename(root.rstrip("/")))
    return ", ".join(f"`{quote(name, ' *')}`" for name in dict.fromkeys(names))
