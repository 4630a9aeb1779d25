"""Counts how often `profile` gives the right verdict, where that is known.

python benchmarks/profile_verdicts.py [RUNS]

A file named profile.py would hide Python's own `profile` module, which cProfile imports, from every script here.
"""

import sys
from collections import Counter

import workbench as wb

#: onnxruntime has a kernel for x * Sigmoid(x), and computes the Swish operator in several steps. It removes an
#: Identity by itself.
MODEL = """<ir_version: 11, opset_import: ["": 24]> large (float[1024,1024] x) => (float[1024,1024] y) {
    same = Identity(x)  gate = Sigmoid(same)  y = Mul(same, gate) }"""
#: onnxruntime leaves the two Negs in, so the graphs differ and only the timings can say "same". They negate
#: four numbers.
SLIGHT = """<ir_version: 11, opset_import: ["": 24]> slight (float[1024,1024] x, float[2,2] s)
    => (float[1024,1024] y, float[2,2] t) { y = Tanh(x)  a = Neg(s)  b = Neg(a)  t = Abs(b) }"""
CASES = [
    (MODEL, {"swish": "slower", "remove_identity": "same"}),
    (SLIGHT, {"double_negation": "same"}),
]


@wb.rule
def double_negation(x):
    return wb.Rewrite(find=wb.op.Neg(wb.op.Neg(x)), replace=x)


def rows(model: str, expected: dict[str, str], runs: int) -> list[str]:
    entries = []
    for _ in range(runs):
        passes = [double_negation if name == double_negation.name else name for name in expected]
        with wb.Session(model, passes[::-1]) as session:
            session.run(progress=False)
            entries += wb.profile(session, progress=False).passes
    right = Counter(entry.pass_name for entry in entries if entry.verdict == expected[entry.pass_name])

    def spread(numbers: list[float], form: str) -> str:
        return f"{min(numbers):{form}} to {max(numbers):{form}}"

    found = {name: [entry for entry in entries if entry.pass_name == name] for name in expected}
    return [
        f"| {name} | {verdict} | {right[name]} of {runs} | {spread([e.ratio for e in found[name]], '.2f')} "
        f"| {spread([e.noise for e in found[name]], '.0%')} |"
        for name, verdict in expected.items()
    ]


if __name__ == "__main__":
    print("| pass | right verdict | given in | ratio | noise |\n|---|---|---|---|---|")
    for model, expected in CASES:
        print("\n".join(rows(model, expected, int(sys.argv[1]) if sys.argv[1:] else 10)), flush=True)
