"""Times a decoder with a cache after the workbench and after onnxscript's `optimize_for_ort`, and decodes with each.

python benchmarks/decoders.py MODEL.onnx [TOKEN...]

The tokens are the prompt. The workbench is given no feeds.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import onnx
import onnx_ir
import onnxruntime as ort
import onnxslim
from decoding import cache_of, feed_of, greedy, session_of
from onnxscript.rewriter.ort_fusions import optimize_for_ort

import workbench as wb

LENGTH, SECONDS = 32, 10


def peer(path: str, prepared: bool) -> onnx.ModelProto:
    """On a TorchScript export the peer fuses only once another tool has raised the opset and simplified the graph."""
    model = onnx.load(path)
    model = onnxslim.slim(onnx.version_converter.convert_version(model, 18)) if prepared else model
    return onnx_ir.to_proto(optimize_for_ort(onnx_ir.from_proto(model))[0])


def ours(path: str, **options: object) -> onnx.ModelProto:
    with wb.Session(path, **options) as session:
        started = time.perf_counter()
        check = session.run(progress=False).check
        print(f"{options}: {check.verdict} in {time.perf_counter() - started:.0f} s", file=sys.stderr)
        return session.model


def latencies(sessions: list[ort.InferenceSession], new: int, past: int) -> list[float]:
    """Return each session's median time, from runs in turns."""
    feeds = [feed_of(session, [1] * new, cache_of(session, past)) for session in sessions]
    times: list[list[float]] = [[] for _ in sessions]
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end or len(times[0]) < 20:
        for session, feed, own in zip(sessions, feeds, times):
            session.run(None, feed)
            started = time.perf_counter()
            session.run(None, feed)
            own.append(time.perf_counter() - started)
    return list(map(statistics.median, times))


def takes_batches(session: ort.InferenceSession) -> bool:
    feed = feed_of(session, [1, 1], cache_of(session, 2))
    try:
        session.run(None, {name: data.repeat(2, 0) for name, data in feed.items()})
    except ort.capi.onnxruntime_pybind11_state.InvalidArgument:
        return False
    return True


if __name__ == "__main__":
    path, *words = sys.argv[1:] or sys.exit(__doc__)
    tools: dict[str, Callable[[], onnx.ModelProto]] = {
        "as exported": partial(onnx.load, path),
        "`optimize_for_ort`": partial(peer, path, prepared=False),
        "onnxslim, then `optimize_for_ort`": partial(peer, path, prepared=True),
        "`--target onnxruntime`": partial(ours, path, target="onnxruntime"),
        "`--target onnxruntime --opset 23`": partial(ours, path, target="onnxruntime", opset=23),
        "`--opset 23`": partial(ours, path, opset=23),
    }
    counts, sessions = [], []
    for make in tools.values():
        model = make()
        counts.append(sum(node.op_type != "Constant" for node in model.graph.node))
        sessions.append(session_of(model))
    token, prompt = latencies(sessions, 1, LENGTH), latencies(sessions, LENGTH, 0)
    decoded = [greedy(session, list(map(int, words)) or [1, 5, 9], LENGTH) for session in sessions]
    print(f"As exported: {token[0] * 1e3:.3g} ms for a token, {prompt[0] * 1e3:.3g} ms for a prompt; {decoded[0]}\n")
    print("| model | nodes | one token | a prompt | same 32 tokens | takes a batch of 2 |\n|---|---|---|---|---|---|")
    for row, name in enumerate(tools):
        answers = ("yes" if each else "no" for each in (decoded[row] == decoded[0], takes_batches(sessions[row])))
        ratios = f"{token[row] / token[0]:.2f} | {prompt[row] / prompt[0]:.2f}"
        print(f"| {name} | {counts[row]:,} | {ratios} | {' | '.join(answers)} |")
