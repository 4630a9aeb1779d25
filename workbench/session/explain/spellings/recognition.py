"""Finds the regions whose results equal those of a rule's pattern, or come close, and makes sites of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from workbench.check.verdict import Check, Verdict
from workbench.errors import RuleError
from workbench.graph.data.dtypes import type_name
from workbench.graph.nodes import Node
from workbench.passes.catalogue import PASSES
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.findings import Finding, Proposal
from workbench.rules.protocol import Target
from workbench.rules.rewrite import Rule
from workbench.rules.terms import Operand, formula
from workbench.rules.visit import Visitor
from workbench.session.agenda import Agenda
from workbench.session.explain.equivalence import Referee, equivalence_of
from workbench.session.explain.explanation import Equivalence, Move, Site
from workbench.session.explain.site_search import is_plain_match
from workbench.session.explain.sites import carried_over, examine, play
from workbench.session.explain.spellings import fitting
from workbench.session.explain.spellings.forms import Form, forms_of, written_out
from workbench.session.explain.spellings.regions import Region, regions_from
from workbench.session.history import Decision
from workbench.words import clip, count
from workbench.worker.client import Runtime
from workbench.worker.process import RunError

#: A fit that leaves at most this share of what another leaves is the better one, and not just the luckier.
_CLEARLY_BETTER = 0.9
_VERY_CLOSE = 0.1


@dataclass(frozen=True)
class _Guess:
    """A region, and the constants for which a pattern fits its results."""

    form: Form
    region: Region
    settings: dict[str, Any]
    fit: fitting.Fit

    @property
    def rank(self) -> tuple[object, ...]:
        """Prefer an exact fit, then one with the region's own tensors, then the last root and the nearest input."""
        if not self.fit.exact:
            return 1, self.fit.gap
        invented = sum(isinstance(data, np.ndarray) for data in self.fit.tensors.values())
        return 0, invented, [-n for n in self.region.root.position], len(self.region.nodes)

    @property
    def invents(self) -> bool:
        """Whether the fit needs a tensor or a number that the region does not have."""
        usual = {*self.region.numbers, *(variable.default for variable in self.form.scalars)}
        has_tensors = any(isinstance(data, np.ndarray) for data in self.fit.tensors.values())
        return has_tensors or not usual.issuperset(self.fit.numbers.values())

    @property
    def term(self) -> Operand:
        form, region = self.form, self.region
        tensors = {n: region.tensors[t] if isinstance(t, int) else t for n, t in self.fit.tensors.items()}
        absent = {v.name: None for v in form.scalars if v.optional and self.fit.numbers[v.name] == v.default == 1}
        bindings = {form.inputs[0].name: region.x, **self.settings, **self.fit.numbers, **tensors, **absent}
        return written_out(form.root, bindings)


@dataclass
class Recognised:
    sites: list[Site]
    #: For each rule: how many single nodes compute its pattern, so that nothing is left to fuse.
    fused: dict[Rule, int]
    #: For each rule: how many regions might have been sites, but could not be run.
    untried: dict[Rule, int]


class Recogniser:
    def __init__(self, agenda: Agenda, runtime: Runtime) -> None:
        self._agenda, self._runtime = agenda, runtime
        self._forms: dict[Rule, list[Form]] = {}
        #: The fits of regions, by what they compute. Layers are alike, and most regions outlast a step.
        self._fits: dict[Hashable, fitting.Fit | None] = {}

    def forms(self, rule: Rule) -> list[Form]:
        """Return the rule's spellings that can be searched for by their results, and be written for this target."""
        if rule not in self._forms:
            self._forms[rule] = forms_of(rule)
        if self._agenda.context.target is Target.ONNXRUNTIME:
            return self._forms[rule]
        standard = [form for form in self._forms[rule] if all("." not in call.op for call in form.calls)]
        return [form for form in standard if form.case.replace is not None]

    def runnable_forms(self, rule: Rule) -> list[Form]:
        return [form for form in self.forms(rule) if form.is_runnable(self._runtime)]

    def search(
        self,
        rules: Sequence[Rule],
        matches: Sequence[Finding],
        among: Sequence[Node],
        is_named: bool,
        referee: Referee,
        progress: Callable[[str], None],
    ) -> Recognised:
        """Search the regions that start at the operands of some nodes. `matches` are those that the matcher sees.

        For rules that were named, the search also looks inside other rules' matches, and at single nodes.
        """
        found = Recognised([], defaultdict(int), defaultdict(int))
        forms = [form for rule in rules for form in self.forms(rule)]
        guesses: defaultdict[Rule, list[_Guess]] = defaultdict(list)
        for region, open_forms in _open_regions(forms, matches, among, is_named):
            progress(f"comparing results at {region.root.label}")
            try:
                for guess in self._without_outdone(region, list(self._guesses(region, open_forms)), matches):
                    guesses[guess.form.rule].append(guess)
            except RunError:
                for rule in {form.rule for form in open_forms}:
                    found.untried[rule] += 1
        taken = {node for finding in matches for node in finding.nodes}
        for rule, listed in guesses.items():
            fused = [guess.region.root for guess in listed if guess.fit.exact and guess.region.size == 1]
            found.fused[rule] = len(fused)
            has_sites = found.fused[rule] or any(finding.pass_name == rule.name for finding in matches)
            inexact = (guess for guess in listed if not guess.fit.exact and set(fused).isdisjoint(guess.region.nodes))
            wanted = [guess for guess in listed if guess.fit.exact and guess.region.size > 1]
            wanted += [guess for guess in inexact if _is_look_alike(guess, taken, is_named and not has_sites)]
            found.sites += self._confirmed(sorted(wanted, key=lambda guess: guess.rank), referee, progress)
        found.sites.sort(key=lambda site: 0 if site.prepare or not site.check else site.check.error or math.inf)
        return found

    def _without_outdone(self, region: Region, guesses: list[_Guess], matches: Sequence[Finding]) -> list[_Guess]:
        """In float16 two formulas may both fit, as the two GELUs do. Drop the one that is not the better one."""
        if np.dtype(region.x.dtype).itemsize > 2 or not any(guess.fit.exact for guess in guesses):
            return guesses
        if any(finding.near and set(finding.nodes) == set(region.nodes) for finding in matches):
            return [guess for guess in guesses if not guess.fit.exact]
        shipped = (form for owner in PASSES if isinstance(owner, Rule) for form in self.forms(owner))
        rivals = [*guesses, *self._guesses(region, [form for form in shipped if form.suits(region)])]

        def is_outdone(guess: _Guess) -> bool:
            # A form with open constants can always fit the rounding a little better.
            fixed = (rival for rival in rivals if not (rival.fit.numbers or rival.fit.tensors))
            return guess.fit.exact and any(rival.fit.gap < _CLEARLY_BETTER * guess.fit.gap for rival in fixed)

        return [guess for guess in guesses if not is_outdone(guess)]

    def _guesses(self, region: Region, forms: Sequence[Form]) -> Iterator[_Guess]:
        if (shape := region.probe_shape) is None:
            raise RunError("too large")
        side = region.side
        names = {value: fitting.INPUT if value is region.x else f"c{n}" for n, value in enumerate(side.inputs)}
        program = self._runtime.programs.part(side.header, side.nodes, names, side.inputs, [(region.y, region.y.fact)])
        tensors = [value.constant for value in region.tensors]
        subject = fitting.Subject(program, shape, np.dtype(region.x.dtype).str, region.numbers, tensors)
        data = {value: fact.tensor.identity for value, fact in side.inputs.items() if fact.tensor}
        own = tuple(data.pop(value) for value in region.tensors)
        kind = program.model, shape, *data.values(), *(value.shape for value in region.tensors)
        options = ((form, chosen) for form in forms for chosen in form.choices(region))
        asked = {(kind, form, *chosen.items()): (form, chosen) for form, chosen in options}
        # Where a pattern did not fit one layer, it is not tried on the same nodes with other weights.
        unknown = [key for key in asked if self._fits.get(key, True) and (key, own) not in self._fits]
        formulas = {key: built for key in unknown if (built := asked[key][0].formula(asked[key][1], self._runtime))}
        fits = self._runtime.call(fitting.best_fits, subject, list(formulas.values())) if formulas else []
        for key, fit in zip(formulas, fits):
            self._fits[key] = self._fits[key, own] = fit
        for key, (form, chosen) in asked.items():
            if fit := self._fits.get((key, own)):
                yield _Guess(form, region, chosen, fit)

    def _confirmed(self, guesses: Sequence[_Guess], referee: Referee, progress: Callable[[str], None]) -> list[Site]:
        """Run the region check on the best guess at each place, and on the next best where that is not the same."""
        same: list[Site] = []
        others: list[Site] = []
        for guess in guesses:
            if any(_overlap(site, guess.region) for site in (same if guess.fit.exact else (*same, *others))):
                continue
            progress(f"checking {guess.form.rule.name} at {guess.region.root.label}")
            site = self._site(guess, referee)
            if site and site.equivalence is Equivalence.SAME:
                same.append(site)
                others = [other for other in others if not _overlap(other, guess.region)]
            elif site and not any(_overlap(other, guess.region) for other in others):
                others.append(site)
        return same + others

    def _site(self, guess: _Guess, referee: Referee) -> Site | None:
        agenda, region, rule = self._agenda, guess.region, guess.form.rule
        with agenda.history.temporary_steps():
            respelled = _respell(agenda, guess)
        if respelled is None:
            return None
        (move,), after = respelled
        if not is_plain_match(after) or _gains_nothing(region, after):
            return None
        check = referee.compare(move.proposal, {region.x: region.samples(guess.fit.weakest)})
        if check.verdict is Verdict.PASS and (narrow := region.narrower_type):
            # onnxruntime skips such a Cast in a small graph, and may not in the model.
            check = Check(Verdict.UNCHECKED, f"they round to {type_name(narrow)} on the way, and agree apart from that")
        ops = ", ".join(dict.fromkeys(node.proto.op_type for node in region.nodes))
        root, expected, prepare = region.root, clip(formula(guess.form.root), 70), None
        if check.verdict is Verdict.PASS:
            spelling = Blocker(Kind.SPELLING, root, expected, f"the same, written with {ops}")
            blockers = (spelling, *carried_over(after.blockers, lambda _: root))
            prepare = partial(_respell, agenda, guess)
        else:
            blockers = (Blocker(Kind.OPERATOR, root, expected, f"something close to it, written with {ops}"),)
        finding = Finding(rule.name, root, region.nodes, None, blockers, guess.form.pattern, 1, len(region.nodes))
        site = Site(rule, finding, agenda.model.state, hidden=True, prepare=prepare)
        return replace(site, equivalence=equivalence_of(check), check=check, has_new_constants=guess.invents)


def _open_regions(
    forms: Sequence[Form], matches: Sequence[Finding], among: Sequence[Node], is_named: bool
) -> Iterator[tuple[Region, list[Form]]]:
    """Yield each region with the forms that it may compute, other than those of rules that already match there."""
    matched = {(finding.pass_name, node) for finding in matches for node in finding.nodes[-1:]}
    inner = {value for finding in matches if finding.near for node in finding.nodes[:-1] for value in node.results}
    inner -= {finding.nodes[-1].output for finding in matches}
    for x, graph in dict.fromkeys((value, node.graph) for node in among for value in node.operands) if forms else ():
        for region in () if x in inner and not is_named else regions_from(x, graph):
            if is_named or (region.size > 1 and region.y not in inner):
                suited = [form for form in forms if form.suits(region)]
                unmatched = [f for f in suited if not any((f.rule.name, node) in matched for node in region.nodes)]
                if unmatched:
                    yield region, unmatched


def _is_look_alike(guess: _Guess, taken: Collection[Node], is_last_resort: bool) -> bool:
    """Return True if nodes that only come close are worth listing.

    They are if two of these hold: they come very close, they are a formula that is no part of a match, and nothing
    else answers the question.
    """
    is_own = guess.region.size > 2 and not any(node in taken for node in guess.region.nodes)
    return (guess.fit.gap <= _VERY_CLOSE) + is_own + is_last_resort >= 2


def _overlap(site: Site, region: Region) -> bool:
    return region.root in site.finding.nodes or site.anchor in region.nodes


def _respell(agenda: Agenda, guess: _Guess) -> tuple[list[Move], Finding] | None:
    """Write the region as the pattern has it. Return that step, and what the rule then finds."""
    rule, root = guess.form.rule, guess.region.y.producer

    def respell(_: Node) -> Operand:
        """Write a computation in the spelling that a rule lists."""
        return guess.term

    try:
        finding = Visitor(respell, (), exact=False).look(root, agenda.context) if root else None
    except RuleError:
        return None
    if finding is None or finding.proposal is None:
        return None
    note = f"respell {count(len(guess.region.nodes), 'node')} as {rule.name}'s pattern"
    proposal: Proposal = replace(finding.proposal, note=note, nodes=guess.region.nodes)
    move = play(agenda.history, Move(note, Decision.ACCEPT, proposal))
    created = (agenda.model.nodes[node.id] for node in proposal.patch.created)
    after = next((f for node in created if (f := examine(agenda, rule, node, near_misses=False)) and f.near), None)
    return ([move], after) if after else None


def _gains_nothing(region: Region, after: Finding) -> bool:
    """Return True if the rule would only put back operators that the region has, as where it has already fired."""
    if after.proposal is None:
        return False
    return {node.op for node in after.proposal.patch.created} <= {node.op for node in region.nodes}
