"""The `refute` command, which searches for a small graph that breaks a pass."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from workbench.cli.options_and_output import emit, require_writable
from workbench.graph.io.load import load
from workbench.graph.io.save import save
from workbench.passes import catalogue
from workbench.testing.rule_files import passes_with
from workbench.testing.search import refute as searching


def refute(arguments: Namespace) -> int:
    """The status is 0 only if the pass fired and nothing was found against it."""
    for example in [None, *arguments.examples, *arguments.rules]:
        require_writable(arguments.output, protected=example)
    (owner,) = catalogue.resolve(arguments.pass_name, passes_with(*arguments.rules))
    found = searching.refute(owner, map(Path, arguments.examples), seconds=arguments.seconds, seed=arguments.seed)
    if arguments.output and found.model is not None:
        save(load(found.model), arguments.output)

    def words() -> str:
        if arguments.test and found.model is not None:
            return found.to_test().rstrip()
        return repr(found) + (f"\nWrote {arguments.output}" if arguments.output and found.model is not None else "")

    emit(arguments, found.to_json, words)
    return int(not found.survived)
