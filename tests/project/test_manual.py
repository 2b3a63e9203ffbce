"""The manual's commands and code run as written, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from importlib import import_module

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

import vqa_prep
from tests.support import LIGHT, ROOT, environment, make_data, write_csv, write_vqa
from vqa_prep.cli.main import build_app

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_commands(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vqa(tmp_path / "ROOT", "train", range(4, 40, 4))  # an answer must be seen 9 times
    write_vqa(tmp_path / "ROOT", "val", [2])
    (tmp_path / "photos").mkdir()
    colours = ["red", "blue"]
    for number, colour in enumerate(colours):  # long and thin, which the detector is quickest on
        Image.new("RGB", (400, 40), colour).save(f"photos/{number}.jpg")
    write_csv(
        "qa.csv", [(f"{n}.jpg", "What color is the truck?", c) for n, c in enumerate(colours)]
    )

    for block in blocks("README.md", "console"):
        for command, shown in re.findall(r"^\$ vqa-prep (.*)\n([^$]*)", block, re.MULTILINE):
            # The default detector's weights and GloVe are too large to fetch in a test.
            lighter = LIGHT if command.startswith("prepare vqa2") else []
            as_in_a_terminal = ["--format=table"] if command.startswith("layouts") else []
            said = cli(*shlex.split(command), *lighter, *as_in_a_terminal)
            assert " ".join(shown.split()) in " ".join(said.split())
    for made in ("out/manifest.json", "report.html", "why.png", "tars/*.tar"):
        assert list(tmp_path.glob(made))


def test_the_readers_in_the_format_page(cli, tmp_path, monkeypatch, capsys):
    cli(*make_data(tmp_path), "-o", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    plain, loader = blocks("docs/format.md", "python")
    assert "vqa_prep" not in plain
    assert len(plain.splitlines()) <= 10
    exec(plain, {})
    assert capsys.readouterr().out == "What color is the truck? (4, 12) {'shade 0': 1.0}\n"
    exec(loader, {})
    assert (
        "torch.Size([12, 4, 12]) torch.Size([12, 4]) torch.Size([12, 4])" in capsys.readouterr().out
    )


def test_the_python_page_in_a_notebook(tmp_path):
    (tmp_path / "photos").mkdir()
    table = [(f"{n}.jpg", "What color is the truck?", ["red", "blue"][n % 2]) for n in range(5)]
    for name, _, colour in table:  # long and thin, which the detector is quickest on
        Image.new("RGB", (400, 20), colour).save(tmp_path / "photos" / name)
    write_csv(tmp_path / "qa.csv", table)
    *cells, pipeline = blocks("docs/python.md", "python")
    assert max(len(cell.splitlines()) for cell in cells) < 30
    # Beam's own DaskRunner refuses a notebook, and several GPUs would use it.
    cells.append('vqa_prep.prepare("qa.csv", "two", stages="answers", workers=2).splits')
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute(env=environment())
    shown = str([cell.outputs for cell in notebook.cells])
    for expected in ("color(truck) (36, 256)", "{'train': 5}"):
        assert expected in shown
    (tmp_path / "pipeline.py").write_text(pipeline)  # a plain script, with no main guard
    script = [sys.executable, "pipeline.py"]
    said = subprocess.check_output(script, cwd=tmp_path, env=environment(), text=True, timeout=300)
    assert said == "color(truck) [0] (36, 256)\n"


def test_the_detector_in_the_regions_page(tmp_path, monkeypatch, capsys, seeded):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bua-caffe-frcn-r101-k36.pth").symlink_to(seeded("milvlg"))
    Image.effect_noise((400, 40), 60).save("kitchen.jpg")
    (example,) = blocks("docs/regions.md", "python")
    exec(example, {})
    assert "(36, 4) (36, 2048)" in capsys.readouterr().out


def test_no_page_has_python_that_is_not_run_or_needs_files_that_readers_lack():
    with_python = {page.name for page in PAGES if blocks(page, "python")}
    assert with_python == {"format.md", "python.md", "queries.md", "regions.md"}
    assert not [page.name for page in PAGES if "../shared" in page.read_text()]


def test_the_released_import_paths():
    released = {
        "store.batching": ["Collate", "ShardSampler"],
        "core.query": ["parse_query"],
        "core.records": ["ImageInput"],
        "regions.detectors": ["load_detector"],
        "regions.settings": ["RegionSettings"],
    }
    for module, names in released.items():
        for name in names:
            assert getattr(import_module(f"vqa_prep.{module}"), name) is getattr(vqa_prep, name)


def test_the_demo(cli, tmp_path):
    said = cli("demo", "-o", tmp_path)
    assert re.search(r"chelsea\.png: found .*cat", said)
    assert re.search(r"What color is the motorcycle\? +color\(motorcycle\)", said)
    assert "color(motorcycle)" in (tmp_path / "report.html").read_text()
    assert re.search(r"IS\(helmet\).*\n *[5-9]\d\.\d% +astronaut\.png", said)
    assert ">helmet<" in (tmp_path / "search.html").read_text()


def test_every_help_has_an_example(cli):
    names = [c.name or c.callback.__name__ for c in build_app().registered_commands]
    assert names
    for name in names:
        assert f"Example: vqa-prep {name}" in " ".join(cli(name, "--help").split())
    assert re.fullmatch(r"vqa-prep \d+\.\d+\.\d+\n", cli("--version"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`|^    .*?$", "", page.read_text(), flags=re.DOTALL | re.M)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
