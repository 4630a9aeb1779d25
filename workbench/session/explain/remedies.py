"""Finds remedies by trying them: make a move, see whether the site is closer to ready, and take it back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.rules.findings import Finding
from workbench.rules.protocol import Pass
from workbench.session.agenda import Agenda
from workbench.session.explain.explanation import Move, Remedy, Site
from workbench.session.explain.options import Option, Options, Sizes
from workbench.session.explain.sites import play, reexamine
from workbench.session.explain.until_fused import until_fused
from workbench.words import count

_MAX_MOVES = 12
#: How many moves may be tried for one site.
_MAX_TRIES = 24


@dataclass(eq=False)
class _Case:
    """The state of the search for one site."""

    site: Site
    #: The best so far. The search goes on until it is verified.
    remedy: Remedy | None = None
    tries: int = 0

    @property
    def is_solved(self) -> bool:
        return self.remedy is not None and self.remedy.verified


class RemedySearch:
    """A search for the remedies of several sites at once. `helpers` are the passes that may be run first."""

    def __init__(self, agenda: Agenda, helpers: Sequence[Pass], sizes: Sizes, progress: Callable[[str], None]) -> None:
        self._agenda, self._history, self._progress = agenda, agenda.history, progress
        self._options = Options(agenda, helpers, sizes)

    def remedies(self, sites: Sequence[Site]) -> list[Remedy | None]:
        cases = [_Case(site) for site in sites]
        blocked = [case for case in cases if case.site.blockers]
        self._search([(c, c.site.finding) for c in blocked if not (c.site.hidden and c.site.equivalence)], (), 0)
        by_opset: dict[int, list[_Case]] = {}
        for case in blocked:
            if case.site.prepare and not case.is_solved:
                by_opset.setdefault(max(blocker.opset or 0 for blocker in case.site.blockers), []).append(case)
        for opset, group in by_opset.items():
            # The opset is raised first, since one trial of that serves every site.
            with self._history.temporary_steps():
                raised = opset and self._options.raising(opset).make()
                moves = (play(self._history, raised),) if raised else ()
                for case in group:
                    self._prepare(case, moves)
            for case in group if raised else ():
                self._prepare(case, ())
        return [case.remedy for case in cases]

    def _prepare(self, case: _Case, so_far: tuple[Move, ...]) -> None:
        if case.is_solved or case.site.prepare is None:
            return
        self._progress(f"trying a remedy for {case.site.pass_name}")
        with self._history.temporary_steps():
            if prepared := case.site.prepare():
                moves, after, case.tries = (*so_far, *prepared[0]), prepared[1], 0
                self._settle(case, after, moves)
                self._search([(case, after)] if after.blockers else [], moves, 0, len(moves) + _MAX_MOVES)

    def _settle(self, case: _Case, after: Finding, moves: tuple[Move, ...]) -> None:
        """Keep these moves, which have been made, as the site's remedy or as a part of one."""
        if after.blockers:
            left = f"That leaves {count(len(after.blockers), 'blocker')}, for which nothing that was tried helps."
            case.remedy = case.remedy or (Remedy(moves, left) if moves else None)
        else:
            case.remedy = until_fused(self._agenda, case.site.owner, after, moves) or case.remedy

    def _search(
        self, cases: Sequence[tuple[_Case, Finding]], so_far: tuple[Move, ...], idle: int, most: int = _MAX_MOVES
    ) -> None:
        """Search depth first.

        `idle` counts the latest moves that brought no progress, of which only a few are allowed.
        """
        options = {case: self._options.of(case.site.owner, finding, idle > 0) for case, finding in cases}
        deeper = partial(self._search, most=most) if len(so_far) + 1 < most else None
        while cases := [(case, finding) for case, finding in cases if not case.is_solved and case.tries < _MAX_TRIES]:
            wanting: dict[Hashable, tuple[Option, list[tuple[_Case, Finding]]]] = {}
            for case, finding in cases:
                if option := next(options[case], None):
                    wanting.setdefault(option.key, (option, []))[1].append((case, finding))
            for option, group in wanting.values():
                self._try(option, group, so_far, idle, deeper)
            cases = [pair for _, group in wanting.values() for pair in group]

    def _try(
        self,
        option: Option,
        cases: Sequence[tuple[_Case, Finding]],
        so_far: tuple[Move, ...],
        idle: int,
        deeper: Callable[..., None] | None,
    ) -> None:
        if (move := option.make()) is None:
            return
        moves, better, unchanged = (*so_far, move), [], []
        with self._history.temporary_steps():
            play(self._history, move)
            for case, before in cases:
                self._progress(f"trying a remedy for {case.site.pass_name}")
                case.tries += 1
                if (after := reexamine(self._agenda, case.site.owner, before)) is None:
                    continue
                is_closer = _distance_from_ready(after) < _distance_from_ready(before)
                if not after.blockers or (is_closer and option.is_part):
                    self._settle(case, after, moves)
                if after.blockers and is_closer:
                    better.append((case, after))
                elif after.blockers and _distance_from_ready(after) == _distance_from_ready(before):
                    unchanged.append((case, after))
            if deeper:
                deeper(better, moves, 0)
                deeper(unchanged if idle < 2 and move.proposal.anchor else [], moves, idle + 1)


def _distance_from_ready(finding: Finding) -> tuple[int, int]:
    return finding.distance, len(finding.blockers)
