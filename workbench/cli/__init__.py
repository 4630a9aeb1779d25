"""The command line. Each command's module is imported only when it runs, so that `--help` is quick."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from workbench.cli.parser import command_parser
from workbench.errors import RuleError, WorkbenchError


@contextmanager
def _rule_files(files: Sequence[str]) -> Iterator[None]:
    """Name the file and the line of an error in one of the user's passes."""
    try:
        yield
    except RuleError as error:
        from workbench.testing.rule_files import located

        raise located(error, files) from None


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0 for success, 1 if a check failed, and 2 for bad input."""
    thresholds = gc.get_threshold()
    # A graph is a great many objects that all stay alive, so frequent collections only cost time.
    gc.set_threshold(600_000, *thresholds[1:])
    try:
        parser = command_parser()
        arguments, rest = parser.parse_known_args(argv)
        if rest and arguments.command != "lab":
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        arguments.rest = rest
        command = getattr(importlib.import_module(f"workbench.cli.{arguments.module}"), arguments.command)
        with _rule_files(getattr(arguments, "rules", [])):
            status: int = command(arguments)
        sys.stdout.flush()
        return status
    except WorkbenchError as error:
        print(f"workbench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        if argv is None:
            # The process is about to exit, which frees the graph far sooner than the collector would.
            gc.freeze()
        gc.set_threshold(*thresholds)
