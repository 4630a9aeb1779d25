"""Reads `examples.toml`, which has a small graph for each shipped pass to fire on."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Example:
    #: The model, in ONNX text.
    text: str
    target: str = "onnx"
    feeds: dict[str, Any] | None = None


@cache
def examples() -> dict[str, Example]:
    """Return the examples by the name of their pass."""
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: _example(entry) for name, entry in entries.items()}


def _example(entry: dict[str, Any]) -> Example:
    imports = [f'"": {entry.get("opset", 24)}']
    imports += [f'"{domain}": 1' for domain in ("com.microsoft", "local") if f"{domain}." in entry["graph"]]
    text = f"<ir_version: 10, opset_import: [{', '.join(imports)}]>\n{entry['graph']}"
    return Example(text, entry.get("target", "onnx"), entry.get("feeds"))
