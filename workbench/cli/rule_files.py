"""Loads the passes of `--rules FILE.py`, and names the file's line in any error that they raise."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from workbench.errors import RuleError, WorkbenchError
from workbench.graph.io.files import expanded
from workbench.passes import catalogue
from workbench.rules.protocol import Pass
from workbench.testing.source_lines import line_in


class RuleFiles:
    """The passes that some files define. Loading a file runs it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._files = {path: _load(path) for path in (expanded(given).absolute() for given in paths)}
        #: In the order of their definitions. Of two with one name, the later takes the place of the earlier.
        self.passes = tuple({p.name: p for found in self._files.values() for p in found.values()}.values())

    def ahead_of(self, names: Sequence[str] | None) -> tuple[Pass, ...]:
        """Return these passes, and then the named ones or else all shipped ones. `names` may also place one of these.

        One with a shipped pass's name takes over from it.
        """
        rest = catalogue.resolve([owner.name for owner in catalogue.PASSES] if names is None else names, self.passes)
        first = [owner for owner in self.passes if names is None or owner not in rest]
        return tuple(dict.fromkeys([*first, *rest]))

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Put the file and the line in front of an error that one of the passes raises inside the `with` block."""
        try:
            yield
        except RuleError as error:
            for path in self._files:
                if frame := line_in(error, str(path)):
                    raise RuleError(f"{path.name}, line {frame.lineno}: {error}") from None
            raise

    def notebook_lines(self) -> list[str]:
        """Return the Python lines that load the files again, and put their passes first in the session `s`."""
        lines = ["import runpy"] * bool(self._files)
        for path, found in reversed(self._files.items()):
            own = "".join(f"rules[{variable!r}], " for variable in found)
            names = [owner.name for owner in found.values()]
            lines += [f"rules = runpy.run_path({str(path)!r})"]
            lines += [f"s.passes = [{own}*(p for p in s.passes if p.name not in {names!r})]"]
        return lines


def _load(path: Path) -> dict[str, Pass]:
    """Return a file's passes by the names of their variables."""
    if not path.is_file():
        raise WorkbenchError(f"Cannot read {path}: there is no such file.")
    # As for a script, so that the file can import its neighbours.
    sys.path.insert(0, str(path.parent))
    try:
        variables = runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:
        raise RuleError(_located(error, path)) from None
    finally:
        sys.path.remove(str(path.parent))
    found = {name: value for name, value in variables.items() if isinstance(value, Pass) and not value.is_shipped}
    if not found:
        raise RuleError(f"{path.name} defines no pass. Decorate a function with @rule or @visit to make one.")
    return found


def _located(error: BaseException, path: Path) -> str:
    cause = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename == str(path):
        number, text, cause = error.lineno, error.text, f"{type(error).__name__}: {error.msg}"
    elif frame := line_in(error, str(path)):
        number, text = frame.lineno, frame.line
    else:
        return f"{path.name}: {cause}"
    return f"{path.name}, line {number}: {cause}" + (f"\n    {text.strip()}" if text else "")
