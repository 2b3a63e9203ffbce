import pyarrow as pa

from vqa_prep.answers.scoring import accuracies


def accuracy(prediction, answers, metric, rule):
    """One question's score. It stands between two others, whose answers must not leak into it."""
    column = pa.chunked_array([[[prediction] * 3, answers], [[prediction]]])
    return accuracies([answers[0], prediction, answers[0]], column, metric, rule)[1]
