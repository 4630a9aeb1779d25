"""Wraps onnxscript's rewrite rules as a pass.

Each match is one step, and the reason from onnxscript's tracer is the blocker.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from workbench.errors import RuleError, WorkbenchError
from workbench.graph import operators
from workbench.graph.edit import Edit
from workbench.graph.nodes import Node
from workbench.rules.blockers import Blocker, Kind
from workbench.rules.protocol import Context, Pass
from workbench.rules.visit import Answer, Draft, Remote, Visitor

if TYPE_CHECKING:
    from workbench.adapters.onnxscript_copy import SiteCopy

#: The kind of blocker for each of the reasons that onnxscript's matcher gives.
_KINDS = {
    r"(OpType|Domain) mismatch|Computed node pattern": Kind.OPERATOR,
    r"is not a constant|not available": Kind.NOT_CONSTANT,
    r"[Vv]alue mismatch|not a scalar": Kind.CONSTANT,
    r"^Attribute ": Kind.ATTRIBUTE,
    r"other uses": Kind.ESCAPES,
    r"[Bb]inding failure|different graph nodes": Kind.WIRING,
}


def _roots(rule: Any) -> set[str] | None:
    """The operator at which a rule's matches start; None where it may be any."""
    identifier = rule._target_pattern.output_nodes[0].op_identifier()
    return {operators.qualified(*identifier[:2])} if identifier else None


def _blocker(rule: Any, match: Any, site_copy: SiteCopy, node: Node) -> Blocker:
    reason = " ".join((match.match_result.reason or "its condition or its replacement declines").split()).rstrip(".")
    kinds = (kind for words, kind in _KINDS.items() if re.search(words, reason) and match.status.name == "NO_MATCH")
    blamed = (site_copy.node_of(source) for source in match.match_result.failure_nodes_and_values)
    expected = f"a match of {rule.name}" if rule.name else "a match of the rule"
    return Blocker(
        next(kinds, Kind.GUARD), next(filter(None, blamed), node), expected, f"that onnxscript says: {reason}"
    )


def _answer(rules: Sequence[Any], node: Node, context: Context) -> Answer:
    from onnxscript.rewriter import pattern

    from workbench.adapters.onnxscript_copy import SiteCopy

    patterns = [rule._target_pattern for rule in rules]
    site_copy = SiteCopy(node, max(map(len, patterns)), any(len(each.output_nodes) > 1 for each in patterns))
    tracer = pattern.MatchingTracer()
    for rule in rules:
        if rule.graph_pre_visitor:
            rule.graph_pre_visitor()
        found = rule.try_rewrite(site_copy.model, site_copy.model.graph, site_copy.root, tracer=tracer)
        if rule.graph_post_visitor:
            rule.graph_post_visitor()
        if found is not None:
            edit = Edit(context.model)
            site_copy.transfer(found, edit)
            return Draft(edit)
    tried = [(rule, match) for rule, matches in tracer.best_matches_map.items() for match in matches]
    if not tried:
        return None
    rule, best = max(tried, key=lambda pair: pair[1].score())
    blockers = [_blocker(rule, best, site_copy, node)]
    near = best.status.name != "NO_MATCH" or 2 * len(best.match_result.nodes) > len(rule._target_pattern) > 1
    return blockers if near else Remote(blockers)


def from_onnxscript(rules: Any, name: str | None = None) -> Pass:
    """Make a pass of an onnxscript `RewriteRule`, a `RewriteRuleSet`, or a list of those.

    Each match is one proposal. Where several rules match at a node, the first wins, as in onnxscript.
    """
    try:
        from onnxscript.rewriter import RewriteRule, RewriteRuleSet
    except ImportError:
        raise WorkbenchError("This needs onnxscript. Install it with `pip install onnxscript`.") from None
    given = rules if isinstance(rules, list | tuple) else [rules]
    flat = [rule for item in given for rule in (item.rules if isinstance(item, RewriteRuleSet) else [item])]
    for rule in flat or [None]:
        if not isinstance(rule, RewriteRule):
            raise RuleError(f"Expected an onnxscript RewriteRule, a RewriteRuleSet or a list of those, not {rule!r}.")
        if rule.as_function:
            raise RuleError(f"Rule {rule} makes a function of its match. Apply it to the model with `from_function`.")
    roots = [_roots(rule) for rule in flat]

    def onnxscript_rules(node: Node, context: Context) -> Answer:
        fitting = [rule for rule, ops in zip(flat, roots) if ops is None or node.op in ops]
        return None if node.bodies or not fitting else _answer(fitting, node, context)

    names = list(dict.fromkeys(rule.name for rule in flat if rule.name))
    ops = () if None in roots else sorted(set().union(*filter(None, roots)))
    result = Visitor(onnxscript_rules, ops, False, name or (names[0] if len(names) == 1 else "onnxscript"))
    result.doc = f"Apply onnxscript's {', '.join(names[:6]) or 'rule'}, one match at a time."
    return result
