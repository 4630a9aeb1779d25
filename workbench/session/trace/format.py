"""Defines the format name, version, settings and checksum that the trace writer and reader share."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any

FORMAT = "onnx-pass-workbench-trace"
VERSION = 1
Json = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    """The options that a session needs to continue where the traced one stopped."""

    target: str
    opset: int | None
    unrelated_axes: tuple[str, ...]
    passes: tuple[str, ...]


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
