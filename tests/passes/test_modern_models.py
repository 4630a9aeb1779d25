"""All the passes together, on decoders with a cache, a diffusion block and a detection head."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest

import workbench as wb
from tests import oracle

TARGETS = json.loads((oracle.DATA / "models" / "modern" / "targets.json").read_text())
FUSED = {
    "gelu": "Gelu",
    "layer_norm": "LayerNormalization",
    "rms_norm": "RMSNormalization",
    "group_norm": "GroupNormalization",
    "attention": "Attention",
    "rotary": "RotaryEmbedding",
}


def feeds_like(feed):
    """The feed and, for a decoder, the same with padding on the left and with an empty cache."""
    if "attention_mask" not in feed:
        return [feed]
    padded = np.ones_like(feed["attention_mask"])
    padded[0, :-1] = 0
    empty = {name: data[:, :, :0] for name, data in feed.items() if name.startswith("past")}
    empty["attention_mask"] = padded[:, -feed["input_ids"].shape[1] :]
    return [feed, feed | {"attention_mask": padded}, feed | empty]


def optimised(name, **options):
    path, feed = oracle.export(f"modern/{name}")
    with wb.Session(path, check="off", **options) as session:
        session.run(progress=False)
        oracle.assert_stands_in(onnx.load(path), session.model, feeds_like(feed))
        return session.model


@pytest.mark.parametrize("name", TARGETS)
def test_no_peer_leaves_fewer_nodes(name):
    assert oracle.census(optimised(name)).total() <= TARGETS[name]["best_standard"]


@pytest.mark.parametrize("name", TARGETS)
def test_opset_23_fuses_every_site(name):
    result = optimised(name, opset=23)
    found = Counter({kind: oracle.census(result)[op] for kind, op in FUSED.items()})
    found["cache"] = sum(node.op_type == "Attention" and len(node.input) == 6 for node in result.graph.node)
    assert found == Counter(TARGETS[name]["sites"])


@pytest.mark.parametrize("name", ["gpt2_kv_ts", "llama_kv_ts", "phi_kv_ts", "qwen3_kv_dynamo"])
def test_onnxruntime_gets_attention_and_rotary_at_the_own_opset(name):
    found, sites = oracle.census(optimised(name, target="onnxruntime")), TARGETS[name]["sites"]
    assert (found["MultiHeadAttention"], found["RotaryEmbedding"]) == (sites["attention"], sites["rotary"])
