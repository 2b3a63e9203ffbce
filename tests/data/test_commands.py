"""The commands, run as a user runs them."""

import json
import subprocess
import sys

import pyarrow.parquet as pq

from tests.data.samples import annotations, questions, zipped


def run(*arguments, status=0):
    command = [sys.executable, "-m", "vqa_prep", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def test_download_prepare_and_evaluate(server, write, tmp_path):
    def archive(**members):
        return zipped({f"{name}.json": json.dumps(content) for name, content in members.items()})

    for split, ids in (("Train", (10, 20)), ("Val", (30, 40))):
        server.files[f"v2_Questions_{split}_mscoco.zip"] = archive(q=questions(*ids))
        server.files[f"v2_Annotations_{split}_mscoco.zip"] = archive(a=annotations(*ids))
    server.files["v2_Questions_Test_mscoco.zip"] = archive(
        **{
            "v2_OpenEnded_mscoco_test-dev2015_questions": questions(50),
            "v2_OpenEnded_mscoco_test2015_questions": questions(50, 60, 70),
        }
    )
    root, out = tmp_path / "root", tmp_path / "out"
    fetched = run("download", "vqa2", "-o", root, "--no-images", "--mirror", server.url)
    assert len(fetched.stdout.splitlines()) == 5

    settings = ("--stages", "answers", "--set", "answers.min_count=1")
    run("prepare", "vqa2", "--data", root, "-o", out, *settings)
    counts = {p.name.split("-")[0]: len(pq.read_table(p)) for p in (out / "examples").iterdir()}
    assert counts == {"train": 2, "val": 2, "test": 3, "test_dev": 1}

    predictions = write("p.json", {30: "a30", 40: "wrong"})
    scores = json.loads(run("evaluate", predictions, out, "--split", "val", "--json").stdout)
    assert (scores["overall"], scores["per_answer_type"]) == (50, {"other": 50})
    assert scores["per_question_type"] == {"is it": 50}
    printed = run("evaluate", predictions, root / "v2_Annotations_Val_mscoco.zip").stdout
    assert printed.startswith("VQA accuracy: 50.00\n")
    wrong = run("evaluate", predictions, root / "v2_Annotations_Train_mscoco.zip", status=1)
    assert "2 missing (question id 10, 20) and 2 extra" in wrong.stderr
