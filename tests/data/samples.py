"""Tiny made-up files in the published layouts."""

import io
import zipfile

from vqa_prep.datasets.read import read_questions
from vqa_prep.datasets.settings import InputSettings


def read(questions, annotations=None, **settings):
    return read_questions(questions, annotations, InputSettings(**settings))


def rows(questions, annotations=None, **settings):
    result = read(questions, annotations, **settings)
    assert result.set_aside == []
    return result.table.to_pylist()


def questions(*ids):
    records = [{"question_id": i, "image_id": i // 10, "question": f"Is it {i}?"} for i in ids]
    return {"info": {"version": "2.0"}, "questions": records}


def annotations(*ids):
    return {"annotations": [annotation(i, [f"a{i}"] * 10) for i in ids]}


def annotation(question_id, answers, question_type="is it", answer_type="other"):
    return {
        "question_id": question_id,
        "image_id": question_id // 10,
        "question_type": question_type,
        "answer_type": answer_type,
        "multiple_choice_answer": answers[0],
        "answers": [{"answer": answer, "answer_confidence": "yes"} for answer in answers],
    }


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
