"""Shortens the long names of nodes and values, and keeps the parts by which they differ from their siblings."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from workbench.graph.nodes import Node

#: How many of the commonest parts are tried for leaving out.
_TRIED = 12
#: A name that needs more than its limit to be told apart may be this many times as long.
_LEEWAY = 3


def _split(name: str) -> tuple[str, list[str]]:
    separator = "/" if "/" in name else "."
    return separator, name.removeprefix(separator).split(separator)


def _without(name: str, dropped: Collection[str]) -> str:
    separator, parts = _split(name)
    kept: list[str] = []
    for part in parts:
        if part not in dropped or kept[-1:] != ["…"]:
            kept.append("…" if part in dropped else part)
    return re.sub(r"\.?…\.?", "…", separator.join(kept))


def _alternatives(split: Iterable[list[str]]) -> set[str]:
    """Return the parts in which alone two names differ, such as "query" and "key". Leaving one out would hide it."""
    slots: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for parts in split:
        for index, part in enumerate(parts):
            slots[(*parts[:index], "", *parts[index + 1 :])].add(part)
    return {part for found in slots.values() if len(found) > 1 for part in found}


@lru_cache(256)
def _spare_parts(names: frozenset[str]) -> list[str]:
    """Return the parts without which the names still differ, the commonest first, and of those the outermost."""
    split = [_split(name)[1] for name in sorted(names)]
    counts = Counter(part for parts in split for part in dict.fromkeys(parts))
    distinct, spare = len(set(map(tuple, split))), list[str]()
    depths = {part: min(index, len(parts) - 1 - index) for parts in split for index, part in enumerate(parts)}
    for part in _alternatives(split):
        del counts[part]
    for part, times in sorted(counts.items(), key=lambda item: (-item[1], depths[item[0]]))[:_TRIED]:
        rests = {tuple(p for p in parts if p != part and p not in spare) for parts in split}
        # A numbered part, such as "layer.3", says where the node is, even if other parts would tell it apart.
        if times > 1 and len(rests) == distinct and () not in rests and not re.search(r"\d", part):
            spare.append(part)
    return spare


def _shared(a: str, b: str) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def among(name: str, siblings: Iterable[str], limit: int) -> str:
    """Shorten a name by leaving out what it shares with its siblings. It stays longer where that would not do."""
    if len(name) <= limit:
        return name
    names = frozenset((name, *siblings))
    if len(names) == 1:
        return short_name(name, limit)
    spare = _spare_parts(names)
    for count in range(1, len(spare) + 1):
        if len(short := _without(name, spare[:count])) <= limit:
            return short
    short = _without(name, spare)
    if len(short) <= _LEEWAY * limit:
        return short
    # The window goes around the first letter in which the name differs from the one that is most like it.
    start = max(max(_shared(name, other) for other in names - {name}) - limit // 2, 0)
    return "…" * (start > 0) + name[start : start + limit] + "…" * (start + limit < len(name))


def node_name(node: Node, limit: int) -> str:
    """Shorten a node's name so that it differs from those of the model's other nodes of that operator."""
    if len(node.label) <= limit:
        return node.label
    model = node.graph.model
    loaded = model.loaded.get(node.id)
    others = model.loaded_labels[node.op] if loaded else (other.label for other in model.by_op[node.op].values())
    return among(node.label, others, limit)


def short_name(name: str, limit: int = 22) -> str:
    """Shorten a name whose siblings are not known. Its numbered parts and its end are what usually tells it apart."""
    if len(name) <= limit:
        return name
    parts = _split(name)[1]
    plain = [part for part in parts[:-1] if not re.search(r"\d", part) and part != parts[-1]]
    for count in range(1, len(plain) + 1):
        if len(short := _without(name, plain[:count])) <= limit:
            return short
    tail = name[1 - limit :]
    return "…" + tail[max(tail.find("/"), 0) :]
