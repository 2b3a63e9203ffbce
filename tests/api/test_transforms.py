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
from apache_beam.transforms import window

import vqa_prep
from tests.hub.building import png
from tests.support import draw, environment, number_of, rows, write_vqa
from vqa_prep.pipelines import (
    AnswerVocabulary,
    ExtractRegions,
    ParseLayouts,
    ScoreAnswers,
    Tokenize,
)
from vqa_prep.pipelines.batches import InBatches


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


TIMED = [
    {"question": "What is it?", "answer": answer, "image": png(second), "second": second}
    for answer, second in [("red", 1), ("blue", 100), ("blue", 101)]
]
STEPS = {
    "Tokenize": lambda given: given | Tokenize(),
    "ParseLayouts": lambda given: given | ParseLayouts(),
    "ScoreAnswers": lambda given: given | ScoreAnswers(),
    "ExtractRegions": lambda given: (given | ExtractRegions(detector="pixels"))[0],
}


def timed(p, windows):
    stamped = p | beam.Create(TIMED) | beam.Map(lambda r: window.TimestampedValue(r, r["second"]))
    return stamped | beam.WindowInto(windows)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("sliding", [False, True])
def test_rows_keep_their_timestamps_and_windows(step, sliding, monkeypatch):
    def place(row, at=beam.DoFn.TimestampParam, within=beam.DoFn.WindowParam):
        return row["second"], int(at), int(within.start) if sliding else None

    monkeypatch.setattr(InBatches, "size", 2)  # so that a batch also ends within a bundle
    starts = {1: [-30, 0], 100: [60, 90], 101: [60, 90]}
    expected = [(t, t, start) for t in starts for start in (starts[t] if sliding else [None])]
    with pipeline() as p:
        given = timed(p, window.SlidingWindows(60, 30) if sliding else window.GlobalWindows())
        assert_that(STEPS[step](given) | beam.Map(place), equal_to(expected))


@pytest.mark.parametrize("windows", [window.FixedWindows(60), window.SlidingWindows(60, 20)])
def test_all_windows_share_one_vocabulary(windows):
    with pipeline() as p:
        given = timed(p, windows)
        found = given | ScoreAnswers() | beam.Map(lambda r: (r["answer"], *r["labels"]))
        found = found | "Join" >> beam.WindowInto(window.GlobalWindows()) | beam.Distinct()
        assert_that(found, equal_to([("red", 1), ("blue", 0)]))
        assert_that(given | AnswerVocabulary(), equal_to([["blue", "red"]]), label="list")


def test_a_stream_needs_its_rules_given():
    def stream():
        rows = beam.Pipeline("FnApiRunner") | beam.Create([{"answer": "B", "choices": ["x", "y"]}])
        rows.is_bounded = False
        return rows

    with pytest.raises(vqa_prep.VqaPrepError, match="Give ScoreAnswers vocab, normalize and"):
        _ = stream() | ScoreAnswers(vocab=["x"])
    found = stream() | ScoreAnswers(vocab=["x", "y"], normalize="plain", metric="exact")
    expect(found, [{"labels": [1]}], "labels")
    found.pipeline.run().wait_until_finish()


COLOURS = [["red", "blue", "teal"], ["blue", "navy", "red"], ["pink", "red", "blue"]]
LISTED = [{"choices": choices} for choices in COLOURS]
COLUMNS = [dict(zip("ABC", choices, strict=True)) for choices in COLOURS]


@pytest.mark.parametrize(
    ("choices", "key", "pointers", "more", "settings"),
    [
        (LISTED, "answer", [1, 0, 1], {}, {}),
        (LISTED, "answer", [2, 1, 2], {}, {"choice_answer": "from1"}),
        (LISTED, "answer", ["blue", "blue", "red"], {}, {}),
        (COLUMNS, "answer", ["B", "(a)", "B"], {}, {}),
        (LISTED, "correct_choice_idx", [1, 0, 1], {}, {}),
        ([{"choices": dict(zip("BCD", c, strict=True))} for c in COLOURS], "answer", "CBC", {}, {}),
        (LISTED, "answer_index", [1, 0, 1], {"answers": ["x", "x"]}, {"metric": "choice"}),
    ],
)
def test_choices_are_resolved_as_prepare_does(tmp_path, choices, key, pointers, more, settings):
    given = [
        {"question_id": n, "question": "Which?", **choices[n], key: pointers[n], **more}
        for n in range(3)
    ]
    (tmp_path / "qa.json").write_text(json.dumps(given))
    dotted = {f"{'answers' if k == 'metric' else 'input'}.{k}": v for k, v in settings.items()}
    vqa_prep.prepare(tmp_path / "qa.json", tmp_path / "out", stages="answers", settings=dotted)
    assert [row["labels"] for row in rows(tmp_path / "out")] == [[0], [0], [1]]
    with pipeline() as p:
        created = p | beam.Create(given)
        expect(created | ScoreAnswers(**settings), rows(tmp_path / "out"), "question_id", "labels")
        assert_that(created | AnswerVocabulary(**settings), equal_to([["blue", "red"]]), "list")


def test_pointers_with_two_readings_name_the_keyword():
    with pytest.raises(Exception, match="keyword choice_answer=from0 or =from1"), pipeline() as p:
        _ = p | beam.Create([{"choices": COLOURS[0], "answer": 1}]) | ScoreAnswers()


def test_relative_paths_start_where_the_pipeline_was_built(tmp_path, monkeypatch):
    built = []
    for number in (1, 2):
        draw(tmp_path / f"{number}/0.png", number)
        (tmp_path / f"{number}/answers.json").write_text(json.dumps(["a", "b", "c"][number:]))
        monkeypatch.chdir(tmp_path / str(number))
        given = pipeline() | beam.Create([{"image": "0.png", "answer": "c"}])
        done, _ = given | ScoreAnswers(vocab="answers.json") | ExtractRegions(detector="pixels")
        found = done | beam.Map(lambda row: (number_of(row["features"]), row["labels"]))
        assert_that(found, equal_to([(number, [2 - number])]))
        built.append(given.pipeline)
    monkeypatch.chdir(tmp_path)
    for each in built:
        each.run().wait_until_finish()


def test_a_plain_script_loads_one_model_in_its_own_process_and_warns_of_nothing(prepared):
    script = """
import os, sys, apache_beam as beam, psutil
from vqa_prep.pipelines import ExtractRegions, extraction
load = extraction.load_detector
extraction.load_detector = lambda settings: print("loaded") or load(settings)
with beam.Pipeline("FnApiRunner") as pipeline:
    rows = pipeline | beam.Create([{"image": "photos/0.png"}] * 300)
    done, _ = rows | ExtractRegions(detector="pixels")
    done | beam.combiners.Count.Globally() | beam.Map(print)
print(psutil.Process().children(), "torch" in sys.modules)
"""
    (prepared / "script.py").write_text(script)
    options = {"cwd": prepared, "env": environment(), "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "script.py"], timeout=120, **options)
    assert done.stdout == "loaded\n300\n[] False\n", done.stderr
    assert "type hint" not in done.stderr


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
