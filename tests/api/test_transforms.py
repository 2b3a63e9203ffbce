"""Each Beam transform gives what `prepare` wrote."""

import csv
import json
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.test_pipeline import TestPipeline as Pipeline
from apache_beam.testing.util import assert_that, equal_to

import vqa_prep
from tests.support import environment, rows, write_vqa
from vqa_prep.pipelines import (
    AnswerVocabulary,
    ExtractRegions,
    ParseLayouts,
    ScoreAnswers,
    Tokenize,
)


def pipeline():
    return Pipeline(runner="FnApiRunner")


def only(keys, row):
    # Parquet holds scores as float32.
    scores = row.get("scores") and np.float32(row["scores"]).tolist()
    return {key: scores if key == "scores" else row[key] for key in keys}


def expect(found, written, *keys):
    assert_that(
        found | beam.Map(lambda row: only(keys, row)), equal_to([only(keys, r) for r in written])
    )


def test_the_text_transforms(prepared):
    with (prepared / "qa.csv").open() as file, pipeline() as p:
        given = [{**row, "question_id": number} for number, row in enumerate(csv.DictReader(file))]
        found = p | beam.Create(given) | Tokenize() | ParseLayouts() | ScoreAnswers()
        keys = ("question_id", "tokens", "query", "layout", "has_content", "labels", "scores")
        expect(found, rows(prepared / "out"), *keys)


def test_a_setting_reaches_the_parser():
    with pipeline() as p:
        found = (
            p
            | beam.Create([{"question": "Is the old man wearing a red hat?"}])
            | ParseLayouts(detail="full")
        )
        expect(found, [{"query": "is(and(old, man), wear(and(red, hat)))"}], "query")


@pytest.mark.parametrize("settings", [{}, {"min_count": 1}, {"top": 2, "metric": "exact"}])
def test_vqa_rows_get_vqas_rules(tmp_path, settings):
    write_vqa(tmp_path, "train", range(20))
    source, out = tmp_path / "v2_mscoco_train2014_annotations.json", tmp_path / "out"
    questions = tmp_path / "v2_OpenEnded_mscoco_train2014_questions.json"
    vqa_prep.prepare(
        questions, out, annotations=source, stages="answers", settings={"answers": settings}
    )
    with pipeline() as p:
        given = p | beam.Create(json.loads(source.read_text())["annotations"])
        expect(given | ScoreAnswers(**settings), rows(out), "question_id", "labels", "scores")
        vocabulary = given | AnswerVocabulary(**settings)
        assert_that(vocabulary, equal_to([vqa_prep.load(out, "train").answers]), label="list")


@pytest.mark.parametrize("second", [["Blue", "teal", "navy"], ["blue", "blue"]])
def test_own_lists_are_alternatives_or_votes_and_only_train_is_counted(tmp_path, second):
    lists = [
        ("training", ["red", " blue"]),
        ("training", second),
        ("val", ["green", "red"]),
        ("val", []),
    ]
    given = [
        {"question_id": n, "question": "Why?", "split": s, "answers": a}
        for n, (s, a) in enumerate(lists)
    ]
    (tmp_path / "qa.json").write_text(json.dumps(given))
    vqa_prep.prepare(tmp_path / "qa.json", tmp_path / "out", stages="answers")
    written = rows(tmp_path / "out") + rows(tmp_path / "out", "val")
    with pipeline() as p:
        expect(p | beam.Create(given) | ScoreAnswers(), written, "question_id", "labels", "scores")


@pytest.mark.parametrize("rules", [{}, {"metric": "vqa", "normalize": "vqa"}])
def test_a_given_vocabulary_keeps_its_order(rules):
    with pipeline() as p:
        given = p | beam.Create([{"answers": ["red"] * 8 + ["blue"] * 2}])
        found = given | ScoreAnswers(vocab=["teal", "blue", "red"], **rules)
        expect(found, [{"labels": [1, 2], "scores": [0.6, 1]}], "labels", "scores")


def test_extract_regions(prepared):
    paths = [prepared / f"photos/{number}.png" for number in range(6)]
    images = [*map(str, paths[:3]), *(path.read_bytes() for path in paths[3:]), b"torn", "gone.png"]
    written = [(n, r["features"], r["boxes"]) for n, r in enumerate(rows(prepared / "out")[::2])]
    with pipeline() as p:
        given = p | beam.Create([{"n": n, "image": image} for n, image in enumerate(images)])
        done, set_aside = given | ExtractRegions(detector="pixels", size=4, cells=2)
        arrays = done | beam.Map(
            lambda row: (row["n"], row["features"].tolist(), row["boxes"].tolist())
        )
        assert_that(arrays, equal_to(written))
        reasons = set_aside | beam.Map(lambda row: (row["n"], row["reason"][:12]))
        assert_that(reasons, equal_to([(6, "not an image"), (7, "the file can")]), label="aside")


def test_mistakes_are_named():
    with pytest.raises(vqa_prep.VqaPrepError, match="one of paper, full"):
        ParseLayouts(detail="all")
    with pytest.raises(vqa_prep.VqaPrepError, match="no effect"):
        ExtractRegions(detector="grid", boxes="36")
    with pytest.raises(Exception, match='a dict with a text "question"'), pipeline() as p:
        _ = p | beam.Create(["Why?"]) | Tokenize()


@pytest.fixture(params=["FnApiRunner", "Dask"])
def runner_flags(request):
    if request.param == "FnApiRunner":
        yield []
        return
    from vqa_prep.pipelines.dask_cluster import local

    with local(2, []) as cluster:
        yield [
            "--runner=apache_beam.runners.dask.dask_runner.DaskRunner",
            f"--dask_client_address={cluster.address}",
        ]


def test_the_example(prepared, tmp_path, runner_flags):
    written = rows(prepared / "out")
    pq.write_table(
        pa.Table.from_pylist(written).select(["question_id", "question", "answers"]),
        tmp_path / "in.parquet",
    )
    command = [
        sys.executable,
        "-m",
        "vqa_prep.pipelines.example",
        tmp_path / "in.parquet",
        tmp_path / "made",
    ]
    subprocess.run([*command, *runner_flags], env=environment(), check=True, timeout=300)
    made = pq.read_table(list(tmp_path.glob("made-*.parquet"))).sort_by("question_id").to_pylist()
    assert made == [{key: row[key] for key in made[0]} for row in written]
    assert {"tokens", "layout", "scores"} < made[0].keys()
