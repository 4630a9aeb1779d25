"""Stores, for a journal, the kept decisions that wait for their sites."""

from __future__ import annotations

import base64

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from workbench.check.verdict import Verdict
from workbench.graph.data.tensors import Tensor
from workbench.session.history import Decision
from workbench.session.trace.decisions import Recorded
from workbench.session.trace.format import Json
from workbench.session.trace.replacement import Replacement

_PLAIN = ("number", "pass_name", "summary", "site", "applied", "op", "origin", "joined")


def pack(proto: Message) -> str:
    return base64.b64encode(proto.SerializeToString()).decode()


def write_waiting(each: Recorded) -> Json:
    edit = each.replacement
    return {key: getattr(each, key) for key in (*_PLAIN, "decision", "verdict", "waived")} | {
        "header": each.header and pack(each.header),
        "constants": {name: pack(tensor.inline()) for name, tensor in each.constants.items()},
        "replacement": edit and {"added": pack(edit.added), "equals": edit.equals},
    }


def read_waiting(entry: Json) -> Recorded:
    def model(text: str) -> ModelProto:
        return ModelProto.FromString(base64.b64decode(text))

    edit, constants = entry["replacement"], entry["constants"].items()
    return Recorded(
        **{key: entry[key] for key in _PLAIN},
        decision=Decision(entry["decision"]),
        verdict=Verdict(entry["verdict"]),
        waived=tuple(entry["waived"]),
        header=model(entry["header"]) if entry["header"] else None,
        constants={name: Tensor(TensorProto.FromString(base64.b64decode(text))) for name, text in constants},
        replacement=edit and Replacement(model(edit["added"]), tuple((old, new) for old, new in edit["equals"])),
    )
