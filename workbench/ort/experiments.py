"""Asks the worker what the optimizer makes of a model with chosen transformers off, and loads and counts the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from onnx import parser

from workbench.compare.operator_counts import count_operators
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.data.dtypes import SIGNED
from workbench.graph.io.load import load
from workbench.graph.model import Model
from workbench.graph.nodes import Node
from workbench.ort import optimizer
from workbench.ort.model_files import ModelFiles
from workbench.ort.optimizer import Optimized, Settings
from workbench.worker.client import Runtime
from workbench.worker.process import CrashError

#: Rules that can be turned off one by one, though the log names only the transformer that runs them all. The list
#: only makes a report more precise: a rule that is missing here is reported as that transformer.
_RULES = (
    *("EliminateIdentity", "EliminateSlice", "EliminateDropout", "UnsqueezeElimination", "ExpandElimination"),
    *("CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion"),
    *("FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion"),
    *("ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "ClipQuantRewrite", "ReluQuantRewrite"),
    "LabelEncoderFusion",
)


def _trivial_model() -> bytes:
    text = '<ir_version: 7, opset_import: ["": 13]> trivial (float[1] x) => (float[1] y) { y = Neg(x) }'
    return parser.parse_model(text).SerializeToString()


def works_on_data(node: Node) -> bool:
    facts = [value.raw_fact for value in node.results]
    on_data = any(not fact.fixed and fact.content is None and fact.element not in SIGNED for fact in facts)
    # onnxruntime puts in Casts and takes them out as its kernels need.
    return on_data and node.op not in ("Cast", "CastLike")


def workload(model: Model) -> Counter[str]:
    """Count the operators that work on data, leaving out those that compute constants, shapes and indices."""
    return count_operators(filter(works_on_data, model.nodes.values()))


@dataclass(frozen=True)
class Outcome:
    """The result of running the optimizer on one model."""

    #: None where it failed.
    model: Model | None
    #: The transformers that changed something, in the order in which they first did.
    fired: tuple[str, ...]
    failure: str = ""

    @cached_property
    def work(self) -> Counter[str]:
        return workload(self.model) if self.model else Counter()


class Experiments:
    def __init__(self, runtime: Runtime, level: str, provider: str) -> None:
        if level not in optimizer.LEVELS:
            raise WorkbenchError(f"level is {' or '.join(map(repr, optimizer.LEVELS))}, not {level!r}.")
        self.version, providers = runtime.call(optimizer.installed)
        names = {name.lower().removesuffix("executionprovider"): name for name in providers}
        chosen = names.get(str(provider).lower().removesuffix("executionprovider"))
        if chosen is None:
            raise WorkbenchError(f"This onnxruntime has no provider {provider!r}. It has: {', '.join(providers)}.")
        self.runtime, self.settings = runtime, Settings(level, chosen, (), runtime.programs.libraries)
        if failure := runtime.call(optimizer.provider_failure, _trivial_model(), self.settings):
            raise WorkbenchError(f"The provider {chosen} failed to load, so nothing was run on it: {failure}")
        self.files = ModelFiles(runtime)
        self._ran: dict[str, None] = {}

    def side(self, path: Path, disabled: Iterable[str] = ()) -> Optimized:
        return Optimized(str(path), replace(self.settings, disabled=tuple(disabled)))

    def optimize(self, path: Path, disabled: Iterable[str] = ()) -> Outcome:
        result = self.files.fresh_path()
        try:
            log, failure = self.runtime.call(
                optimizer.optimize, str(path), self.side(path, disabled).settings, str(result)
            )
            self._ran |= {name: None for name, _ in log}
            fired = tuple(dict.fromkeys(name for name, changed in log if changed))
            model = None if failure else load(result)
        except (CrashError, ModelError) as error:
            return Outcome(None, (), str(error))
        finally:
            result.unlink(missing_ok=True)
        if model:
            # Its pictures may be drawn after the temporary files are deleted.
            for file in model.folder.files.values():
                file.hold()
        return Outcome(model, fired, failure)

    @cached_property
    def transformers(self) -> tuple[str, ...]:
        """All transformers, in the order in which they run.

        They are listed from a trivial model, since a model that makes the optimizer fail shows only some.
        """
        path, earlier, self._ran = self.files.fresh_path(), self._ran, {}
        path.write_bytes(_trivial_model())
        self.optimize(path)
        return tuple(self._ran | earlier)

    def all_but(self, enabled: Sequence[str]) -> list[str]:
        return [name for name in self.transformers if name not in enabled]

    def responsible_rule(self, transformer: str, goes_away: Callable[[Sequence[str]], bool]) -> str:
        """Return the rule of a rule-based transformer that causes an effect, or else the transformer's own name."""
        if "RuleBased" not in transformer or not goes_away(_RULES):
            return transformer
        rule = _RULES[first_true(len(_RULES), lambda count: goes_away(_RULES[:count])) - 1]
        return rule if goes_away([rule]) else transformer


def first_true(last: int, holds: Callable[[int], bool]) -> int:
    """Find by bisection the least number for which `holds` is true. It must be false for 0 and true for `last`."""
    low = 0
    while last - low > 1:
        middle = (low + last) // 2
        low, last = (low, middle) if holds(middle) else (middle, last)
    return last
