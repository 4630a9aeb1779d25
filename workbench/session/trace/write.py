"""Writes a history as a trace."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from google.protobuf.message import Message

from workbench.check.verdict import Check, Difference
from workbench.graph.io.files import replacing, require_regular_file, target_of
from workbench.graph.nodes import Node, Value
from workbench.graph.patch import Patch
from workbench.session.history import Decision, History, Step
from workbench.session.trace.decisions import site_name
from workbench.session.trace.format import FORMAT, VERSION, Json, Settings, digest
from workbench.session.trace.places import places_of

#: A proto of more bytes than this goes to the side file.
_INLINE_BYTES = 4096
_OUTPUTS = 8

#: Encodes a proto for the JSON, as base64 text or as a range of the side file.
_Pack = Callable[[Message], Any]


def save_trace(path: str | os.PathLike[str], history: History, settings: Settings) -> None:
    """Write the side file and then the trace.

    The side file is named after its hash, so that of an older trace is never overwritten.
    """
    target = target_of(path)
    blobs: list[bytes] = []
    content, offset = hashlib.sha256(), 0

    def pack(proto: Message) -> Any:
        nonlocal offset
        data = proto.SerializeToString()
        if len(data) <= _INLINE_BYTES:
            return base64.b64encode(data).decode()
        blobs.append(data)
        content.update(data)
        offset += len(data)
        return {"offset": offset - len(data), "length": len(data)}

    steps = [write_step(step, pack) for step in history.steps]
    side = {"file": f"{target.name}.{content.hexdigest()[:12]}.data", "sha256": content.hexdigest()} if blobs else None
    trace = {
        "format": FORMAT,
        "version": VERSION,
        "model": history.model.fingerprint,
        "settings": asdict(settings),
        "data": side,
    }
    if side:
        require_regular_file(target)
        with replacing(target.with_name(side["file"]), mode_of=target) as file:
            file.writelines(blobs)
    with replacing(target) as file:
        head = json.dumps(trace | {"steps_sha256": digest(steps)})[:-1]
        lines = ",\n".join(map(json.dumps, steps))
        file.write(f'{head}, "steps": [\n{lines}\n]}}\n'.encode())


def _name(value: Value | None) -> Any:
    return value and [value.name, *value.graph.id]


def _write_difference(difference: Difference) -> Json:
    """Return a difference as JSON, which has no numbers for the NaN and infinity that results may hold."""
    return asdict(difference) | {
        "expected": repr(difference.expected),
        "found": repr(difference.found),
        "error": min(difference.error, 1e308),
        "tolerance": min(difference.tolerance, 1e308),
        "index": list(difference.index),
    }


def write_check(check: Check | None) -> Json | None:
    if check is None:
        return None
    outputs = [_write_difference(difference) for difference in check.outputs[:_OUTPUTS]]
    own = {} if check.region or check.model else {"outputs": outputs, "runs": check.runs}
    return {
        "verdict": str(check.verdict),
        "reason": check.reason,
        **own,
        "region": write_check(check.region),
        "model": write_check(check.model),
    }


def _write_site(anchor: Node) -> Json:
    place = places_of(anchor.graph.model).places.get(min(anchor.origins))
    return {"name": site_name(anchor), "op": anchor.op, "place": place and list(place)}


def write_step(step: Step, pack: _Pack) -> Json:
    proposal = step.proposal
    has_patch = step.decision in (Decision.ACCEPT, Decision.REJECT)
    return {
        "decision": str(step.decision),
        "pass": step.pass_name,
        "applied": step.applied,
        "check": write_check(step.check),
        "exact": proposal.exact,
        "summary": proposal.summary,
        "anchor": proposal.anchor and proposal.anchor.id,
        "site": proposal.anchor and _write_site(proposal.anchor),
        "nodes": [node.id for node in proposal.nodes],
        "waived": [
            {"kind": str(b.kind), "node": b.at and b.at.id, "expected": b.expected, "found": b.found}
            for b in proposal.waived
        ],
        "patch": _write_patch(proposal.patch, pack) if has_patch else None,
    }


def _write_patch(patch: Patch, pack: _Pack) -> Json:
    rewired = {node.id for node in patch.removed}

    def write_node(node: Node) -> Json:
        wiring = {
            "id": node.id,
            "inputs": [*map(_name, node.inputs)],
            "outputs": [v and v.name for v in node.outputs],
            "origins": sorted(node.origins),
        }
        if node.id in rewired:
            return wiring
        place = {"graph": list(node.graph.id), "position": list(node.position)}
        return wiring | {"op": node.op, **place, "proto": pack(node.proto)}

    return {
        "remove": [node.id for node in patch.removed],
        "add": [write_node(node) for node in patch.added],
        "remove_initializers": [_name(item.value) for item in patch.removed_initializers],
        "add_initializers": [
            {"value": _name(item.value), "position": item.position, "tensor": pack(item.tensor.inline())}
            for item in patch.added_initializers
            if item.tensor
        ],
        "header": patch.header and pack(patch.header[1]),
        "next_id": patch.next_id[1],
        "equals": [[_name(old), _name(new)] for old, new in patch.equals],
    }
