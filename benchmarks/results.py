"""Measures each optimised model's latency relative to its original, in onnxruntime with its own optimizer on.

python benchmarks/results.py MODEL.onnx...
"""

import statistics
import sys
from pathlib import Path

from processes import feeds_for

import workbench as wb


def ratio(model: Path, opset: int | None) -> str:
    with wb.Session(model, feeds=feeds_for(model), opset=opset) as session:
        verdict = session.run().check.verdict
        timings = [wb.latency(session) for _ in range(3)]
        slowdown = statistics.median(timing.after / timing.before for timing in timings)
        return f"{session.node_count:,} | {verdict} | {slowdown:.2f}"


if __name__ == "__main__":
    models = [Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)
    print("| model | nodes | check | time | nodes, opset 23 | check | time |\n|---|---|---|---|---|---|---|")
    for model in models:
        print(f"| {model.stem} | {ratio(model, None)} | {ratio(model, 23)} |", flush=True)
