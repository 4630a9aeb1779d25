"""Notices that a pass has been defined again, so that it can be tried where its earlier definition failed."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Iterable, Mapping

from workbench.rules.protocol import Pass


class Definitions:
    def __init__(self) -> None:
        self._latest: dict[str, Pass] = {}
        #: For each of the user's passes, a hash of the file or the cell that defines it. A journal keeps these.
        self.hashes: dict[str, str] = {}

    def note(self, passes: Iterable[Pass]) -> set[str]:
        """Remember these passes, and return the names of those that had another definition before."""
        changed = set()
        for owner in passes:
            earlier = self._latest.get(owner.name)
            if earlier is owner or (owner.is_shipped and (earlier is None or earlier.is_shipped)):
                self._latest[owner.name] = owner
                continue
            known, self.hashes[owner.name] = self.hashes.get(owner.name), _hash(owner)
            if earlier or known not in (None, self.hashes[owner.name]):
                changed.add(owner.name)
            self._latest[owner.name] = owner
        return changed

    def resume(self, hashes: Mapping[str, str]) -> set[str]:
        """Take over a journal's hashes, and return the names of the passes that have been edited since."""
        changed = {name for name, found in self.hashes.items() if hashes.get(name, found) != found}
        self.hashes = {**hashes, **self.hashes}
        return changed


def _hash(owner: Pass) -> str:
    path = getattr(getattr(owner.function, "__code__", None), "co_filename", "")
    linecache.checkcache(path)
    return hashlib.sha256("".join(linecache.getlines(path)).encode()).hexdigest()[:16]


def with_successors(given: Iterable[Pass | str], current: Iterable[Pass]) -> list[Pass | str]:
    """Return the list with each current pass replaced by a new one of its name, where the list has both."""
    items, old = list(given), set(current)
    new = {item.name: item for item in items if isinstance(item, Pass) and item not in old}
    return [new.get(item.name, item) if isinstance(item, Pass) and item in old else item for item in items]
