"""Tries a pass on one graph: applies its first proposal, and compares the results on the check's own feeds."""

from __future__ import annotations

import enum
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto

from workbench.check.allowances import allowances_for, region_tolerance
from workbench.check.comparer.pair import Pair
from workbench.check.feeds.constraints import constraints_of
from workbench.check.feeds.maker import FeedMaker
from workbench.check.feeds.samples import sample
from workbench.check.feeds.sizing import size_lookup
from workbench.check.feeds.variations import SAMPLE, Feed, Probe, kind_of
from workbench.check.verdict import Check, Clues, Verdict
from workbench.errors import FeedError, ModelError, RuleError
from workbench.graph.data.dtypes import FLOATS, INTEGERS, NATIVE, numpy_type
from workbench.graph.io.load import load
from workbench.graph.model import Model
from workbench.graph.nodes import Value
from workbench.rules.blockers import Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Context, Pass, Target
from workbench.rules.rewrite import Rule
from workbench.testing.search import rounds
from workbench.testing.search.rounds import UNIT, Domain, Played
from workbench.testing.source_lines import line_in
from workbench.worker.client import Runtime
from workbench.worker.process import RunError

#: Among thousands of graphs some are ill-conditioned, so a counterexample must exceed this many region tolerances.
_MARGIN = 10
#: How often one kind of input is tried on one graph. The next graph is worth more than another draw.
_REPEATS = 2
#: These inputs only show overflow, in right rules as in wrong ones. They are kept for graphs that change a type.
_EXTREME = ("thousands", "vast values", "large integers")
#: On these, numbers that differ round to the same, and a right rule may break the tie in another way.
_LEFT_OUT = ("tiny values",)
_NARROW = (TensorProto.FLOAT16, TensorProto.INT8, TensorProto.UINT8)
_LARGEST_HALF = float(np.finfo(np.float16).max)
_SCALED = FLOATS & NATIVE
#: Operators that put numbers in order. The specification does not say where a NaN belongs, and kernels disagree.
_ORDERING = frozenset(
    {"ArgMax", "ArgMin", "Clip", "GlobalMaxPool", "HardSigmoid", "HardSwish", "Hardmax", "Max", "MaxPool", "Min"}
    | {"QuantizeLinear", "ReduceMax", "ReduceMin", "Relu", "Shrink", "Sign", "ThresholdedRelu", "TopK"}
)


class Status(enum.Enum):
    #: The graph itself does not load, or does not run on any input.
    UNUSABLE = enum.auto()
    HELD_BACK = enum.auto()
    #: Only what is known about shapes held the pass back.
    HELD_BY_SHAPE = enum.auto()
    RAISED = enum.auto()
    CRASHED = enum.auto()
    UNCHECKED = enum.auto()
    PASSED = enum.auto()
    FAILED = enum.auto()

    @property
    def fired(self) -> bool:
        return self in (Status.UNCHECKED, Status.PASSED, Status.FAILED)


_STATUSES = {Verdict.PASS: Status.PASSED, Verdict.FAIL: Status.FAILED, Verdict.UNCHECKED: Status.UNCHECKED}


@dataclass(frozen=True)
class Trial:
    status: Status
    model: ModelProto
    target: Target
    proposal: Proposal | None = None
    played: Played | None = None
    #: What the pass raised, or how onnxruntime crashed.
    error: str = ""

    @property
    def has_float16(self) -> bool:
        return any(
            value.element == TensorProto.FLOAT16 for node in load(self.model).nodes.values() for value in node.operands
        )

    @property
    def clarity(self) -> int:
        """How well a failure teaches: 0 for none, 1 if it may be about overflow or is an error, and otherwise 2."""
        if self.played is None or self.status is not Status.FAILED:
            return 0
        results = (data for data in (*self.played.before, *self.played.after) if kind_of(data) == "f")
        is_narrow = any(info.type.tensor_type.elem_type in _NARROW for info in self.model.graph.input)
        return 1 + (bool(self.played.after) and not is_narrow and all(np.isfinite(data).all() for data in results))


def findings(owner: Pass, context: Context) -> Iterator[Finding]:
    """Yield what a pass answers, in the order in which a session would ask it."""
    nodes = (node for node in context.model.ordered() if node.results and (owner.ops is None or node.op in owner.ops))
    if isinstance(owner, Rule):
        # Its `look` leaves out the matches that are blocked.
        return filter(None, (owner.look(node, context) or owner.match(node, context) for node in nodes))
    return filter(None, (owner.look(node, context) for node in ([None] if owner.whole_model else nodes)))


@dataclass(frozen=True)
class Bench:
    """One pass, and the runtime that it is tried in."""

    owner: Pass
    runtime: Runtime
    #: Says which failures are beside the point. Their graphs are left out.
    excuses: Callable[[Trial], bool] = lambda _: False

    def run(
        self,
        proto: ModelProto,
        target: Target,
        sizes: Mapping[str, int] | None = None,
        feeds: Sequence[Feed] = (),
        vary: bool = True,
        to_the_end: bool = False,
    ) -> Trial:
        """`feeds` are tried first. Without them, the first feed is made up at `sizes`, or at sizes that fit."""
        try:
            model = load(proto)
            with np.errstate(all="ignore"):
                found = list(findings(self.owner, Context(model, target, self.runtime)))
            if (proposal := next((each.proposal for each in found if each.proposal), None)) is None:
                by_shape = any(all(blocker.kind is Kind.SHAPE for blocker in each.blockers) for each in found)
                return Trial(Status.HELD_BY_SHAPE if by_shape else Status.HELD_BACK, proto, target)
            probes = _probes(model, sizes, feeds, vary)
            pair, domain = self._pair(model, proposal)
            played = self.runtime.call(rounds.play, pair, probes, domain, to_the_end)
            if played.probe and played.after and self._only_rounds(model, proposal, played.probe):
                reason = "a later node magnifies a difference in rounding"
                return Trial(Status.UNCHECKED, proto, target, proposal, Played(Check(Verdict.UNCHECKED, reason)))
        except (ModelError, FeedError):
            return Trial(Status.UNUSABLE, proto, target)
        except RuleError as error:
            line = line_in(error, getattr(getattr(self.owner.function, "__code__", None), "co_filename", ""))
            message = f"{error}" + (f" (line {line.lineno}: {line.line})" if line and line.line else "")
            return Trial(Status.RAISED if self._runs(proto, sizes) else Status.UNUSABLE, proto, target, error=message)
        except RunError as error:
            return Trial(Status.CRASHED, proto, target, error=str(error))
        status = _STATUSES[played.check.verdict] if played.probe or played.check.runs else Status.UNUSABLE
        trial = Trial(status, proto, target, proposal, played)
        return Trial(Status.UNUSABLE, proto, target) if status is Status.FAILED and self.excuses(trial) else trial

    def _runs(self, proto: ModelProto, sizes: Mapping[str, int] | None) -> bool:
        model = load(proto)
        try:
            return self.runtime.call(rounds.runs, self.runtime.programs.whole(model), _probes(model, sizes, (), False))
        except (FeedError, RunError):
            return False

    def _only_rounds(self, model: Model, proposal: Proposal, probe: Probe) -> bool:
        """Return True if the replaced values differ, but only by rounding. A Log near 0 can make anything of that."""
        equals = proposal.patch.equals
        if not any(old.readers for old, _ in equals) or any(old.graph is not model.main for old, _ in equals):
            return False
        played = self.runtime.call(rounds.play, self._pair(model, proposal, equals)[0], [probe], None, False)
        return played.probe is None and bool(played.check.error)

    def _pair(
        self, model: Model, proposal: Proposal, equals: Sequence[tuple[Value, Value]] = ()
    ) -> tuple[Pair, Domain | None]:
        """The pair compares these old and new values, or else the model's outputs."""
        programs, nodes = self.runtime.programs, list(model.nodes.values())
        olds, news = zip(*equals) if equals else (None, None)
        watched = dict[Value, tuple[float, float]]()
        for value, (low, high) in _defined_within(model):
            known = watched.get(value, (low, high))
            watched[value] = max(low, known[0]), min(high, known[1])
        old, allowances = programs.whole(model, olds), allowances_for(nodes, olds or model.main.outputs)
        with model.trying(proposal.patch):
            new, kept = programs.whole(model, news), list(model.nodes.values())
            # A step that drops a narrow type does not get that type's tolerance.
            narrowest = region_tolerance(kept)
        relative = _MARGIN * max(min(region_tolerance(nodes), narrowest), region_tolerance(()))
        fed = (value.name for value in model.main.inputs if value.initializer is None and value.element in _SCALED)
        pair = Pair(
            old,
            new,
            allowances.outputs,
            relative,
            nudged=allowances.nudged(old, {node.op for node in kept}),
            may_be_random=not all(node.is_pure for node in nodes),
            jumps=allowances.jumps,
            scaled=(UNIT, *fed),
        )
        return pair, Domain(programs.whole(model, watched), list(watched.values())) if watched else None


def _defined_within(model: Model) -> Iterator[tuple[Value, tuple[float, float]]]:
    """Yield the operands for which the specification defines a result only within bounds, and those bounds."""
    for node in model.main.ordered():
        # onnxruntime may compute float16 in float32, so whether an inner value overflows depends on its neighbours.
        halves = (v for v in node.operands if v.element == TensorProto.FLOAT16 and v.producer and not v.is_constant)
        yield from ((value, (-_LARGEST_HALF, _LARGEST_HALF)) for value in halves)
        result = node.output.element if node.results else 0
        limits = np.iinfo(numpy_type(result)) if result in INTEGERS else None
        if node.op in _ORDERING:
            yield from ((v, (-math.inf, math.inf)) for v in node.operands if v.element in _SCALED and v.producer)
        elif limits and node.op in ("Cast", "CastLike") and node.input.element in FLOATS:
            yield node.input, (limits.min - 0.5, limits.max * 0.999)
        elif limits and node.op in ("Pow", "BitShift") and node.operands[1:]:
            yield node.operands[1], (0, math.inf if node.op == "Pow" else limits.bits - 1)


def _probes(model: Model, sizes: Mapping[str, int] | None, feeds: Sequence[Feed], vary: bool) -> list[Probe]:
    # Other sizes for axes that depend on each other take long to find, and other sketches will have some.
    tied = {name for constraint in constraints_of(model.main, True) for name in constraint.symbols}
    maker = FeedMaker(model, feeds, pinned={name: size for name, size in (sizes or {}).items() if name in tied})
    if feeds and not vary:
        return [Probe(SAMPLE, feed) for feed in maker.given]
    if sizes is None:
        samples = [next(ladder) for ladder in maker.candidates()]
    else:
        required = [each for each in maker.inputs if each.default is None]
        samples = [{each.key: sample(each, size_lookup(sizes, 2), number) for each in required} for number in (0, 1)]
    probes, seen = [Probe(SAMPLE, feed) for feed in samples], Counter[str]()
    numbers = (value.scalar for node in model.nodes.values() for value in node.operands)
    clues = Clues(numbers=tuple(dict.fromkeys(n for n in numbers if n is not None and math.isfinite(n))))
    left_out = _LEFT_OUT if any(model.by_op.get(op) for op in ("Cast", "CastLike")) else _LEFT_OUT + _EXTREME
    for probe in maker.probes(samples, clues) if vary else ():
        seen[probe.label] += 1
        if seen[probe.label] <= _REPEATS and probe.label not in left_out:
            probes.append(probe)
    return probes
