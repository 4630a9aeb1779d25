"""Asks why-not's recogniser which regions compute a rule's pattern in another spelling, and rewrites them as it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from workbench.check.regions.sides import cut
from workbench.graph.nodes import Node, Value
from workbench.rules.findings import Finding
from workbench.rules.protocol import Context, Pass
from workbench.rules.rewrite import Rule
from workbench.rules.terms import Operand, op
from workbench.rules.visit import Answer, Visitor
from workbench.session.engine import Engine
from workbench.session.explain.equivalence import Referee
from workbench.session.explain.explanation import Equivalence, Site
from workbench.session.explain.spellings.recognition import Recogniser


@dataclass(frozen=True, eq=False)
class _Equation:
    """A value is this formula of x. That stays true while steps change the nodes between the two."""

    rule: str
    x: Value
    formula: Operand


class UnusualSpellings:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._recogniser = engine, Recogniser(engine.agenda, engine.runtime)
        self._equations: dict[Value, _Equation] = {}

    def find(self, rules: Sequence[Rule], matches: Sequence[Finding], among: Sequence[Node]) -> list[Site]:
        """Return the regions that start at one of these nodes, and that the region check finds equal to a pattern."""
        engine = self._engine
        with closing(Referee(engine.model, engine.runtime, engine.given)) as referee:
            found = self._recogniser.search(rules, matches, among, False, referee, lambda _: None)
        sites = [site for site in found.sites if site.equivalence is Equivalence.SAME]
        for site in sites:
            self._remember(site)
        return sites

    def _remember(self, site: Site) -> None:
        assert site.prepare and site.anchor
        y, x = site.anchor.output, next(value for value in site.finding.nodes[0].operands if not value.fact.fixed)
        formulas: dict[Value | None, Operand] = {x: x, None: None}

        def formula(value: Value | None) -> Operand:
            if value and value not in formulas:
                node, data = value.producer, value.constant
                if node is None or data is not None:
                    return data
                formulas[value] = getattr(op, node.op)(*map(formula, node.inputs), **node.attributes)
            return formulas[value]

        with self._engine.history.temporary_steps():
            if prepared := site.prepare():
                respelled = dict(prepared[0][0].proposal.patch.equals)[y]
                self._equations[y] = _Equation(site.pass_name, x, formula(respelled))

    def as_pattern(self, rule: str) -> Pass:
        """Return a pass that writes the regions that were found for a rule as its pattern has them."""

        def respell(node: Node, context: Context) -> Answer:
            """Write a region in the spelling that a rule lists. The two were found to give the same results."""
            known = self._equations.get(node.output)
            if known is None or known.rule != rule:
                return None
            region = cut(context.model.header, [node.output], lambda v: None if v is known.x else v.producer)
            if [value for value in region.inputs if not value.is_constant] != [known.x]:
                return None
            # The region check has to run the whole region, even where other nodes keep a part of it alive.
            context.model.consulted += region.nodes
            return known.formula

        return Visitor(respell, (), False, f"respell_as_{rule}")
