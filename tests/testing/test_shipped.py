"""Each shipped pass fires under `refute`, and survives it."""

import math
import os

import pytest

import workbench as wb
from workbench.passes.catalogue import PASSES

#: For a search at length: REFUTE_GRAPHS=1000 REFUTE_SEED=1 pytest tests/testing/test_shipped.py
GRAPHS = int(os.environ.get("REFUTE_GRAPHS", "25"))
SEED = int(os.environ.get("REFUTE_SEED", "0"))
#: It mends graphs that onnx's inference refuses. The search builds none, and so has only the pass's own example.
FOR_INVALID_GRAPHS = {"failing_branch"}


@pytest.mark.parametrize("name", [owner.name for owner in PASSES if not owner.whole_model])
def test_a_shipped_pass_survives(name):
    graphs = 1 if name in FOR_INVALID_GRAPHS else GRAPHS
    found = wb.refute(name, seconds=math.inf, graphs=graphs, seed=SEED)
    assert found.survived and found.fired >= graphs, repr(found)
