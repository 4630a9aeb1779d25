"""Sequences that are taken apart as soon as they are made."""

from tests.passes.cases import table_tests

FIRES = {
    "split_sequence: a shorter last part": (
        "split_sequence",
        """(float[N,4] x) => (a, b) {
            s = SplitToSequence<axis=1>(x, 3)  a = SequenceAt(s, 0)  b = SequenceAt(s, -1)
        }""",
        "Split(x, c); Split(x, c)",
    ),
    "split_sequence: a part that nothing reads": (
        "split_sequence",
        """(float[N,4] x) => (a, b) {
            s = SplitToSequence<axis=-1>(x, [1, 2, 1])  b = SequenceAt(s, 2)  a = SequenceAt(s, 1)
        }""",
        "Split(x, c); Split(x, c)",
    ),
    "split_sequence: one part twice": (
        "split_sequence",
        "(float[N,4] x) => (a, b) { s = SplitToSequence<axis=1>(x, 2)  a = SequenceAt(s, 1)  b = SequenceAt(s, 1) }",
        "Slice(x, c, c, c); Slice(x, c, c, c)",
    ),
    "split_sequence: a dynamic axis": (
        "split_sequence",
        "(float[N,4] x) => (a, b) { s = SplitToSequence(x)  a = SequenceAt(s, 0)  b = SequenceAt(s, 1) }",
        "Slice(x, c, c, c); Slice(x, c, c, c)",
    ),
    "split_sequence: dropping the axis": (
        "split_sequence",
        """(float[N,4] x) => (a, b) {
            s = SplitToSequence<keepdims=0>(x)  a = SequenceAt(s, 0)  b = SequenceAt(s, -1)
        }""",
        "Gather(x, c); Gather(x, c)",
    ),
    "split_sequence: one listed part": (
        "split_sequence",
        "(float[N,4] x) => (y) { s = SplitToSequence<axis=1>(x, [1, 3])  y = SequenceAt(s, 1) }",
        "Split(x, c)",
    ),
    "open_sequence: SequenceAt": (
        "open_sequence",
        "(float[N] x, float[M] z) => (y) { s = SequenceConstruct(x, z)  a = SequenceAt(s, -1)  y = Relu(a) }",
        "Relu(z)",
    ),
    "open_sequence: appended and joined": (
        "open_sequence",
        """(float[N] x, float[M] z) => (y) {
            e = SequenceEmpty()  s = SequenceInsert(e, x)  t = SequenceInsert(s, z)
            y = ConcatFromSequence<axis=0>(t)
        }""",
        "Concat(x, z)",
    ),
}

NEAR_MISSES = {
    "split_sequence: dropping the axis beside a length": (
        "split_sequence",
        "(float[N,4] x) => (y) { s = SplitToSequence<keepdims=0>(x, 1)  y = SequenceAt(s, 0) }",
        "attribute",
    ),
    "split_sequence: the last of unknown many": (
        "split_sequence",
        "(float[N,4] x) => (y) { s = SplitToSequence(x, 2)  y = SequenceAt(s, -1) }",
        "shape",
    ),
    "split_sequence: a computed position": (
        "split_sequence",
        "(float[N,4] x, int64 i) => (y) { s = SplitToSequence(x)  y = SequenceAt(s, i) }",
        "not_constant",
    ),
    "split_sequence: another reader": (
        "split_sequence",
        "(float[N,4] x) => (a, b) { s = SplitToSequence(x)  a = SequenceAt(s, 0)  b = SequenceLength(s) }",
        "escapes",
    ),
    "open_sequence: stacked": (
        "open_sequence",
        "(float[N,4] x) => (y) { s = SequenceConstruct(x, x)  y = ConcatFromSequence<axis=0, new_axis=1>(s) }",
        "attribute",
    ),
    "open_sequence: inserted in front": (
        "open_sequence",
        """(float[N] x, float[M] z) => (y) {
            s = SequenceConstruct(x)  t = SequenceInsert(s, z, 0)  y = SequenceAt(t, 0)
        }""",
        None,
    ),
}

test_fires, test_holds_back = table_tests(FIRES, NEAR_MISSES)
