"""Normalises attributes and constants, so that equal nodes compare equal whichever tool wrote them."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from workbench.graph.data.tensors import Tensor
from workbench.graph.nodes import Node, Value


def _hashable(setting: object) -> Hashable:
    if isinstance(setting, np.ndarray):
        return Tensor(setting).identity
    if isinstance(setting, list | tuple):
        return tuple(map(_hashable, setting))
    # As text, NaN equals itself and any proto can be hashed.
    return setting if isinstance(setting, int | str) else repr(setting)


def settings_of(node: Node) -> dict[str, Hashable]:
    """Return a node's attributes, with defaults filled in and axes counted from the front."""
    given = {**(node.signature.defaults if node.signature else {}), **node.attributes}
    return {name: _hashable(node.from_front(name, found)) for name, found in given.items() if found is not None}


def stored(value: Value | None) -> Tensor | None:
    """Return the data of an initializer or a Constant, which are compared by their data and not by name."""
    if value is None or (value.raw_producer is not None and value.raw_producer.op != "Constant"):
        return None
    return value.raw_fact.tensor
