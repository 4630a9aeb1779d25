"""Each shipped pass fires under `refute`, and survives it."""

import os

import pytest

from workbench.passes.catalogue import PASSES
from workbench.testing import assert_not_refuted

#: For a search at length: REFUTE_GRAPHS=2000 REFUTE_SEED=1 pytest tests/testing/test_shipped.py
GRAPHS = int(os.environ.get("REFUTE_GRAPHS", "25"))
SEED = int(os.environ.get("REFUTE_SEED", "0"))


@pytest.mark.parametrize("name", [owner.name for owner in PASSES if not owner.whole_model])
def test_a_shipped_pass_survives(name):
    assert_not_refuted(name, graphs=GRAPHS, seed=SEED)
