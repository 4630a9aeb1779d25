import numpy as np
import pytest

import workbench as wb
from tests.oracle import assert_stands_in, census, is_valid

FOUNDING = {"gelu_tanh", "move_cast", "move_activation", "squeeze_activation", "merge_duplicates", "sum_to_add"}


def tokens(batch, length):
    ids = np.random.default_rng(0).integers(0, 128, (batch, length))
    return {"input_ids": ids, "attention_mask": (np.arange(length) >= np.arange(batch)[:, None]).astype(np.int64)}


@pytest.mark.parametrize("name", wb.examples.__all__)
def test_an_example_is_valid_and_always_the_same(name):
    build = getattr(wb.examples, name)
    assert is_valid(build())
    assert build().SerializeToString() == build().SerializeToString()


def test_tiny_gpt_has_a_site_for_each_founding_pass():
    with wb.Session(wb.examples.tiny_gpt(), opset=23) as s:
        assert s.propose().pass_name == "gelu_tanh"
        assert {proposal.pass_name for proposal in s.proposals()} >= FOUNDING


def test_tiny_gpt_fuses_and_stays_dynamic():
    model = wb.examples.tiny_gpt(layers=3)
    with wb.Session(model, opset=23) as s:
        assert s.run().check.verdict == "pass"
        ops = census(s.model)
        assert (ops["Gelu"], ops["LayerNormalization"], ops["Attention"]) == (3, 7, 3)
        assert_stands_in(model, s.model, [tokens(1, 1), tokens(2, 40)])


def test_tiny_cnn_folds_into_its_convolutions():
    model = wb.examples.tiny_cnn()
    with wb.Session(model) as s:
        s.run()
        assert not {"Pad", "BatchNormalization"} & set(census(s.model))
        assert_stands_in(model, s.model, {"image": np.random.default_rng(0).normal(size=(3, 3, 32, 32)).astype("f")})
