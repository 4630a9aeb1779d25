"""Defines the format name, version, settings and checksum that the trace writer and reader share."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

from workbench.graph.io.files import expanded

FORMAT = "onnx-pass-workbench-trace"
VERSION = 1
JOURNAL_FORMAT = "onnx-pass-workbench-journal"
JOURNAL_START = json.dumps({"format": JOURNAL_FORMAT})[:-1].encode()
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


def is_journal(path: str | os.PathLike[str]) -> bool:
    try:
        if not expanded(path).is_file():
            return False
        with expanded(path).open("rb") as file:
            return file.read(len(JOURNAL_START)) == JOURNAL_START
    except OSError:
        return False
