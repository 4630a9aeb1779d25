"""Compares the workbench's time, memory and node count with other optimizers', running the processes in turn.

python benchmarks/peers.py MODEL.onnx... [--repeats N] [--limit SECONDS] [--tools A,B]
"""

import argparse
import compileall
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
from processes import Usage, measure, optimize

import workbench

# The peers are called as libraries, since their commands spend much of their time on printing a report.
_ONNXSIM = "import onnx, sys, onnxsim; onnx.save(onnxsim.simplify(onnx.load(sys.argv[1]))[0], sys.argv[2])"
_ONNXSLIM = "import onnx, sys, onnxslim; onnx.save(onnxslim.slim(onnx.load(sys.argv[1])), sys.argv[2])"
_ONNXSCRIPT = "import onnx, sys, onnxscript.optimizer as o; onnx.save(o.optimize(onnx.load(sys.argv[1])), sys.argv[2])"
TOOLS: dict[str, Callable[[Path, Path], list[str]]] = {
    "unchecked": lambda model, out: optimize(model, out, "--check", "off"),
    "checked": optimize,
    "onnxslim": lambda model, out: [sys.executable, "-c", _ONNXSLIM, str(model), str(out)],
    "onnxsim": lambda model, out: [sys.executable, "-c", _ONNXSIM, str(model), str(out)],
    "onnxoptimizer": lambda model, out: [sys.executable, "-m", "onnxoptimizer", str(model), str(out)],
    "onnxscript": lambda model, out: [sys.executable, "-c", _ONNXSCRIPT, str(model), str(out)],
}


def node_count(graph: onnx.GraphProto) -> int:
    bodies = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(node_count, bodies))


def race(model: Path, tools: list[str], repeats: int, limit: float) -> dict[str, Usage]:
    """Return each tool's median run. A tool that fails or runs out of time is left out."""
    runs: dict[str, list[Usage]] = {tool: [] for tool in tools}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(repeats):
            for tool in list(runs):
                if usage := measure(TOOLS[tool](model, Path(folder, f"{tool}.onnx")), limit):
                    runs[tool].append(usage)
                else:
                    print(f"| {model.stem} | {tool} | failed, or over {limit:g} s | | | |", flush=True)
                    del runs[tool]
        medians = {tool: sorted(found, key=lambda u: u.seconds)[len(found) // 2] for tool, found in runs.items()}
        for tool, usage in medians.items():
            nodes = node_count(onnx.load(Path(folder, f"{tool}.onnx"), load_external_data=False).graph)
            times = f"{usage.seconds:.1f} | {usage.cpu:.1f}"
            print(f"| {model.stem} | {tool} | {times} | {usage.peak:.0f} | {nodes:,} |", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=90)
    parser.add_argument("--tools", default="unchecked,checked,onnxslim,onnxsim", help=", ".join(TOOLS))
    arguments = parser.parse_args()
    # Installing a package compiles it, as it did the peers. An editable install is left out of that.
    compileall.compile_dir(Path(workbench.__file__).parent, quiet=1)
    print("| model | tool | seconds | CPU seconds | peak MB | nodes left |\n|---|---|---|---|---|---|")
    results = [
        race(model, arguments.tools.split(","), arguments.repeats, arguments.limit) for model in arguments.models
    ]
    for ours, peers in (("unchecked", {"onnxslim", "onnxsim"}), ("checked", {"onnxslim"})):
        rivalled = [result for result in results if ours in result and peers & result.keys()]
        pairs = [(r[ours], min((r[p] for p in peers & r.keys()), key=lambda usage: usage.seconds)) for r in rivalled]
        if pairs:
            seconds = statistics.geometric_mean(own.seconds / peer.seconds for own, peer in pairs)
            cpu = statistics.geometric_mean(own.cpu / peer.cpu for own, peer in pairs)
            print(f"{ours} over the faster of {' or '.join(sorted(peers))}: {seconds:.2f}, ", end="")
            print(f"and {cpu:.2f} in CPU time (geometric mean of {len(pairs)})")
    first, last = results[0].get("checked"), results[-1].get("checked")
    if first and last and len(results) == 2:
        print(f"second model over first, checked: {last.seconds / first.seconds:.1f} in time, ", end="")
        print(f"{last.peak / first.peak:.1f} in memory")


if __name__ == "__main__":
    main()
