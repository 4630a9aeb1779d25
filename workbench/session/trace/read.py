"""Reads a trace, and repeats its decisions."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto

from workbench.check.verdict import Check, Difference, Verdict
from workbench.errors import ModelError, StaleError, TraceError
from workbench.graph.data.tensors import Tensor
from workbench.graph.from_proto import read_node
from workbench.graph.io.files import expanded
from workbench.graph.model import Model
from workbench.graph.nodes import Graph, Initializer, Node, Value
from workbench.graph.patch import Patch
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Proposal
from workbench.session.history import Decision, History
from workbench.session.trace.decisions import Recorded
from workbench.session.trace.format import FORMAT, VERSION, Json, Settings, digest, is_journal
from workbench.session.trace.places import Place

SIGNS_OF_DAMAGE = (AttributeError, DecodeError, LookupError, ModelError, StaleError, TypeError, ValueError)


class Trace:
    """A trace file whose checksum and format version have been verified."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path)
        if is_journal(path):
            raise TraceError(
                f"{self.path} is a journal, not a trace. Resume it with `Session(model, journal=...)`, or make its "
                "decisions again with `follow` or --follow."
            )
        try:
            content = json.loads(self.path.read_bytes())
        except OSError as error:
            raise TraceError(f"Cannot read {self.path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise self._damaged(f"it is not JSON ({error})") from None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise TraceError(f"{self.path} is not a workbench trace.")
        if not isinstance(content.get("version"), int) or content["version"] < 1:
            raise self._damaged("it has no format version")
        if content["version"] > VERSION:
            raise TraceError(
                f"{self.path} has trace format version {content['version']}, and this release reads up to {VERSION}. "
                "Upgrade the workbench."
            )
        if content.get("steps_sha256") != digest(content.get("steps")):
            raise self._damaged("its steps do not match their checksum")
        self._content: Json = content
        try:
            written = content["settings"]
            axes, passes = (tuple(map(str, written[key])) for key in ("unrelated_axes", "passes"))
            self.settings = Settings(str(written["target"]), written["opset"], axes, passes)
        except (KeyError, TypeError):
            raise self._damaged("its settings are incomplete") from None

    def _damaged(self, how: str) -> TraceError:
        return TraceError(f"The trace {self.path} is damaged: {how}.")

    def is_for(self, model: Model) -> bool:
        return bool(self._content.get("model") == model.fingerprint)

    def require_model(self, model: Model) -> None:
        if not self.is_for(model):
            raise TraceError(
                f"The trace {self.path} was made for another model: its fingerprint starts "
                f"{str(self._content.get('model'))[:12]}, and this model's {model.fingerprint[:12]}. "
                "Replay it on the model as it was before the first step. For a new export of that model, use `follow` "
                "or --follow."
            )

    def play(self, history: History) -> None:
        """Repeat the decisions on a model that is as it was loaded."""
        self.require_model(history.model)
        self.entries.play(history)

    @property
    def entries(self) -> Entries:
        try:
            return Entries(list(self._content["steps"]), self._read_side_file(), self._damaged)
        except SIGNS_OF_DAMAGE as error:
            raise self._damaged(f"its steps cannot be read ({type(error).__name__}: {error})") from None

    def _read_side_file(self) -> bytes:
        side = self._content.get("data")
        if not side:
            return b""
        path = self.path.with_name(Path(side["file"]).name)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise TraceError(f"Cannot read {path}, which holds the trace's large tensors: {error.strerror}.") from None
        if hashlib.sha256(data).hexdigest() != side["sha256"]:
            raise self._damaged(f"{path.name} does not match its checksum")
        return data


class Entries:
    """The stored steps of a trace or a journal. `damaged` makes the error that names their file."""

    def __init__(self, steps: Sequence[Json], side: bytes, damaged: Callable[[str], TraceError]) -> None:
        self._steps, self._side, self._damaged = steps, side, damaged

    def play(self, history: History) -> None:
        """Apply the steps as they are, to the model that they were made on."""
        # A rejection that is taken back names the anchor as it was then.
        anchors: dict[int, Node] = {}
        try:
            for entry in self._steps:
                decision, proposal = Decision(entry["decision"]), self._proposal(entry, history.model, anchors)
                check = _read_check(entry["check"])
                history.record(decision, proposal, bool(entry["applied"]), check, bool(entry.get("joined")))
        except SIGNS_OF_DAMAGE as error:
            raise self._damaged(
                f"step {len(history.steps) + 1} cannot be repeated ({type(error).__name__}: {error})"
            ) from None

    def decisions(self) -> list[Recorded]:
        """Describe the steps by their passes and the names of their sites, which needs no model."""
        # A trace without names of sites still has those of the values that a step replaced.
        replaced: dict[int, str] = {}
        try:
            return [self._decision(number, entry, replaced) for number, entry in enumerate(self._steps, 1)]
        except SIGNS_OF_DAMAGE as error:
            raise self._damaged(f"a step cannot be read ({type(error).__name__}: {error})") from None

    def _decision(self, number: int, entry: Json, replaced: dict[int, str]) -> Recorded:
        patch, anchor = entry["patch"] or {}, entry["anchor"]
        if patch:
            replaced[anchor] = patch["equals"][0][0][0] if patch["equals"] else ""
        site = entry.get("site") or {"name": replaced.get(anchor, ""), "op": ""}
        header = (
            ModelProto.FromString(self._unpack(patch["header"])) if anchor is None and patch.get("header") else None
        )
        stored = patch["add_initializers"] if header else ()
        return Recorded(
            number,
            Decision(entry["decision"]),
            str(entry["pass"]),
            str(entry["summary"]),
            None if anchor is None else str(site["name"]),
            bool(entry["applied"]),
            Verdict(entry["check"]["verdict"]),
            str(site["op"]),
            tuple(str(blocker["kind"]) for blocker in entry["waived"]),
            header,
            {item["value"][0]: Tensor(TensorProto.FromString(self._unpack(item["tensor"]))) for item in stored},
            joined=bool(entry.get("joined")),
            place=Place(*map(str, site["place"])) if site.get("place") else None,
        )

    def _unpack(self, packed: Any) -> bytes:
        if isinstance(packed, str):
            return base64.b64decode(packed, validate=True)
        return self._side[packed["offset"] : packed["offset"] + packed["length"]]

    def _proposal(self, entry: Json, model: Model, anchors: dict[int, Node]) -> Proposal:
        key, planned = entry["anchor"], entry["patch"]
        anchor = None if key is None else model.nodes[key] if planned else anchors[key]
        if anchor:
            anchors[anchor.id] = anchor
        nodes = tuple(model.nodes[key] for key in entry["nodes"]) if planned else ()
        waived = tuple(
            Blocker(Kind(b["kind"]), model.nodes.get(b["node"]), b["expected"], b["found"]) for b in entry["waived"]
        )
        patch = self._patch(planned, model) if planned else Patch()
        name, exact, summary = str(entry["pass"]), bool(entry["exact"]), str(entry["summary"])
        return Proposal(name, anchor, nodes, patch, exact, waived=waived, note=summary, state=model.state)

    def _patch(self, entry: Json, model: Model) -> Patch:
        def value(name: Sequence[Any]) -> Value:
            return model.graphs[name[1], name[2]].slot(name[0])

        stored = tuple(
            Initializer(
                value(item["value"]), Tensor(TensorProto.FromString(self._unpack(item["tensor"]))), item["position"]
            )
            for item in entry["add_initializers"]
        )
        coming = {item.value for item in stored}

        def find(graph: Graph | None, name: str) -> Value | None:
            if graph is None:
                return None
            found = graph.values.get(name)
            return found if found and (found.defined or found in coming) else find(graph.parent, name)

        added = []
        for item in entry["add"]:
            inputs = tuple(name and value(name) for name in item["inputs"])
            if "proto" in item:
                graph, proto = model.graphs[tuple(item["graph"])], NodeProto.FromString(self._unpack(item["proto"]))
                proto.input[:], proto.output[:] = [], []
                ids, position = itertools.count(item["id"]), tuple(item["position"])
                node = read_node(proto, graph, ids, position, partial(find, graph))
            else:
                node = model.nodes[item["id"]]
            outputs = tuple(name and node.graph.slot(name) for name in item["outputs"])
            added.append(replace(node, inputs=inputs, outputs=outputs, origins=frozenset(item["origins"])))
            coming.update(added[-1].results)
        return Patch(
            tuple(model.nodes[key] for key in entry["remove"]),
            tuple(added),
            tuple(value(name).graph.initializers[name[0]] for name in entry["remove_initializers"]),
            stored,
            (model.header, ModelProto.FromString(self._unpack(entry["header"]))) if entry["header"] else None,
            (model.next_id, entry["next_id"]),
            tuple((value(old), value(new)) for old, new in entry["equals"]),
        )


def _read_check(entry: Json) -> Check:
    region, model = (entry[part] and _read_check(entry[part]) for part in ("region", "model"))
    deciding = next((part for part in (model, region) if part and part.reason == entry["reason"]), None)
    outputs = tuple(
        Difference(**d | {"index": tuple(d["index"]), "expected": _number(d["expected"]), "found": _number(d["found"])})
        for d in entry.get("outputs", ())
    )
    runs = deciding.runs if deciding else entry.get("runs", 0)
    return Check(
        Verdict(entry["verdict"]), entry["reason"], deciding.outputs if deciding else outputs, None, runs, region, model
    )


def _number(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return None if text == "None" else text
