"""What must not change a model's logits, and what must."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.models.tiny import alone, tiny_batch, tiny_model

VARIANTS = [
    ("nmn", "detected", {}),
    ("nmn", "detected", {"use": "modules"}),
    ("nmn", "detected", {"use": "lstm"}),
    ("nmn", "detected", {"mix": "learned"}),
    ("nmn", "grid", {"modules": "learned"}),
    ("nmn", "pixels", {}),
    ("hiecoatt", "detected", {}),
    ("hiecoatt", "detected", {"coattention": "parallel"}),
    ("hiecoatt", "pixels", {}),
    ("dfaf", "detected", {}),
    ("dfaf", "pixels", {}),
    ("dfaf", "detected", {"blocks": 2, "inter": "parallel", "fusion": "sum"}),
    ("dfaf", "detected", {"inter": "regions_first", "intra": "naive", "fusion": "concat"}),
    ("dfaf", "detected", {"inter": "none", "heads": 1}),
    ("dfaf", "detected", {"intra": "none"}),
]


@pytest.fixture(params=VARIANTS, ids=lambda v: "-".join(map(str, (*v[:2], *v[2].values()))))
def case(request):
    name, regions, changes = request.param
    return tiny_model(name, regions, **changes), tiny_batch(regions)


def test_a_batch_equals_its_questions_one_by_one(case):
    model, batch = case
    one_by_one = torch.cat([model(alone(batch, row)) for row in range(len(batch.tokens))])
    assert_close(model(batch), one_by_one)
    assert not torch.allclose(one_by_one[0], one_by_one[1])


def test_more_padding_and_garbage_in_it_change_nothing(case):
    model, batch = case
    mask = F.pad(batch.region_mask, (0, 3))
    features, boxes = (
        F.pad(x, (0, 0, 0, 3)).masked_fill(~mask[..., None], torch.nan)
        for x in (batch.features, batch.boxes)
    )
    tokens = F.pad(batch.tokens, (0, 4))
    padded = replace(batch, tokens=tokens, features=features, boxes=boxes, region_mask=mask)
    assert_close(model(padded), model(batch))


def test_region_order_changes_nothing(case):
    model, batch = case
    names = ("features", "boxes", "region_mask")
    shuffled = replace(batch, **{name: getattr(batch, name)[:, [2, 0, 3, 1]] for name in names})
    assert_close(model(shuffled), model(batch))


def test_an_empty_question_on_no_regions_gives_finite_logits(case):
    model, batch = case
    empty = replace(batch, tokens=batch.tokens * 0, region_mask=batch.region_mask & False)
    assert model(empty).isfinite().all()


def test_every_parameter_gets_a_gradient(case):
    model, batch = case
    logits = model.train()(batch)
    F.cross_entropy(logits, torch.tensor([0, 3, 1, 2, 1, 0, 3])).backward()
    starved = [
        name
        for name, parameter in model.named_parameters()
        if parameter.grad is None or not parameter.grad.isfinite().all() or not parameter.grad.any()
    ]
    assert starved == []


@pytest.mark.parametrize("name", ["nmn", "hiecoatt", "dfaf"])
def test_half_precision_stays_close_to_full(name):
    model, batch = tiny_model(name), tiny_batch()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(batch)
    assert_close(mixed.float(), model(batch), atol=0.05, rtol=0.05)


_WORDS = st.sampled_from(["cat", "dog", "zebra"]).map("attend[{}]".format)
_ATTENTIONS = st.recursive(
    _WORDS,
    lambda inner: (
        st.builds("re-attend[{}]({})".format, st.sampled_from(["above", "not", "by"]), inner)
        | st.builds(
            "combine[{}]({}, {})".format, st.sampled_from(["and", "or", "on"]), inner, inner
        )
    ),
    max_leaves=4,
)
_ROOTS = ["measure[is]({})", "classify[color]({})", "logic[not](measure[is]({}))"]
_LAYOUTS = st.builds(str.format, st.sampled_from(_ROOTS), _ATTENTIONS)


@settings(max_examples=25)
@given(st.lists(_LAYOUTS, min_size=7, max_size=7), st.sampled_from(["fixed", "learned"]))
def test_any_mix_of_layouts_equals_one_by_one(layouts, modules):
    model = tiny_model("nmn", "grid", modules=modules)
    batch = replace(tiny_batch("grid"), layouts=tuple(layouts))
    assert_close(model(batch), torch.cat([model(alone(batch, row)) for row in range(7)]))


@pytest.mark.parametrize("name", ["nmn", "hiecoatt", "dfaf"])
def test_recurrent_layers_stay_out_of_autocast(name):
    """cuDNN would run them in float16, for which a bfloat16 run has no loss scaling."""
    model, seen = tiny_model(name), set()
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase):
            module.register_forward_pre_hook(
                lambda _, inputs: seen.add((torch.is_autocast_enabled("cpu"), inputs[0].dtype))
            )
    with torch.autocast("cpu", torch.bfloat16):
        model(tiny_batch())
    assert seen == {(False, torch.float32)}
