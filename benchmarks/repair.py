"""Counts the nodes that onnxruntime's optimizer leaves of each model, before and after the repair.

python benchmarks/repair.py MODEL.onnx...
"""

import sys
from pathlib import Path

import workbench as wb

#: Enough for the search to end by itself, so that the counts do not depend on the machine.
_BUDGET = 900


def row(model: Path) -> str:
    report = wb.runtime(model, repair=True, budget=_BUDGET, progress=False)
    repair = report.repair
    assert repair is not None and repair.finished
    with repair.session:
        causes = "; ".join(cause.text for cause in repair.causes)
        return f"| {model.stem} | {report.nodes_after} | {repair.nodes_after} | {repair.check.verdict} | {causes} |"


if __name__ == "__main__":
    models = [Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)
    print("| model | before | after | check | causes |\n|---|---|---|---|---|")
    for model in models:
        print(row(model), flush=True)
