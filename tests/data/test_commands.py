"""From the download to the score, through the commands."""

import json

import pyarrow.parquet as pq

from tests.data.samples import annotations, questions, zipped


def test_download_prepare_and_evaluate(cli, server, write, tmp_path):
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
    fetched = cli("download", "vqa2", "-o", root, "--no-images", "--mirror", server.url)
    assert len(list(root.glob("*.zip"))) == 5
    assert "Next: vqa-prep prepare vqa2" in fetched

    settings = ("--stages", "answers", "--set", "answers.min_count=1")
    cli("prepare", "vqa2", "--data", root, "-o", out, *settings)
    counts = {p.name.split("-")[0]: len(pq.read_table(p)) for p in (out / "examples").iterdir()}
    assert counts == {"train": 2, "val": 2, "test": 3, "test_dev": 1}

    predictions = write("p.json", {30: "a30", 40: "wrong"})
    scores = json.loads(cli("evaluate", predictions, out, "--split", "val", "--json"))
    assert (scores["overall"], scores["per_answer_type"]) == (50, {"other": 50})
    assert scores["per_question_type"] == {"is it": 50}
    printed = cli("evaluate", predictions, root / "v2_Annotations_Val_mscoco.zip")
    assert printed.startswith("VQA accuracy: 50.00\n")
    wrong = cli("evaluate", predictions, root / "v2_Annotations_Train_mscoco.zip", status=1)
    assert "2 missing (question id 10, 20) and 2 extra" in wrong
