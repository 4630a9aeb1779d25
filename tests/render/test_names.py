import pytest

from tests import oracle
from workbench.graph.io.load import load
from workbench.render.names import among, node_name, short_name

NORMS = [
    "/embeddings/LayerNorm/ReduceMean",
    *(f"/encoder/layer.{n}/{part}output/LayerNorm/ReduceMean" for n in range(12) for part in ("attention/", "")),
]


def test_names_keep_what_differs_among_their_siblings():
    assert [among(name, NORMS, 28) for name in NORMS[:3]] == [
        "embeddings/LayerNorm/…",
        "…/layer.0/attention/output/…",
        "encoder/layer.0/output/…",
    ]


@pytest.mark.parametrize(
    "names",
    [
        NORMS,
        [f"model.decoder.layers.{n}.self_attention.{w}_proj.weight" for n in range(3) for w in "qkv"],
        [f"{'a' * 200}{n}{'b' * 200}" for n in range(12)],
    ],
)
def test_short_names_stay_distinct(names):
    short = {among(name, names, 28) for name in names}
    assert len(short) == len(names) and max(map(len, short)) <= 30


@pytest.mark.parametrize("name", ["bert_ts", "t5_encoder_ts", "modern/sd_unet_ts", "keras_cnn_nhwc_raw"])
def test_no_two_nodes_of_one_operator_read_the_same(name):
    nodes = load(oracle.export(name)[0]).ordered()
    assert len({(node.op, node_name(node, 26)) for node in nodes}) == len({(node.op, node.label) for node in nodes})


def test_neither_of_two_alternatives_is_left_out():
    kinds = ("input_layernorm", "post_attention_layernorm")
    names = [f"/model/model/layers.{layer}/{kind}/ReduceMean" for layer in range(3) for kind in kinds]
    assert [among(name, names, 27) for name in names[:2]] == [f"…/layers.0/{kind}/…" for kind in kinds]


def test_without_siblings_the_numbered_part_stays():
    assert short_name(NORMS[5], 40) == "…/layer.2/…/output/LayerNorm/ReduceMean"
