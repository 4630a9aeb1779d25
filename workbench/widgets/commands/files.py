"""The commands of the Export tab: saving files, loading a trace, and starting over."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.graph.io.files import expanded, replacing, target_of
from workbench.session.extract import Extract, save_replacing
from workbench.session.trace.files import read_decisions
from workbench.session.trace.format import is_journal
from workbench.session.trace.read import Trace
from workbench.widgets.commands.base import Commands
from workbench.widgets.pictured import pictured
from workbench.widgets.prompts import Choice, Prompt
from workbench.widgets.view import Tab
from workbench.words import count

#: Seconds for which the offer to replace a file stands.
_OFFER = 20.0


def _path(name: str, what: str) -> Path:
    if not name.strip():
        raise WorkbenchError(f"Give the {what} a file name.")
    return expanded(name.strip()).absolute()


class Files(Commands):
    def save(self, what: str, name: str) -> None:
        """Save the model, the trace, the report, the picture or the extract. Replacing a file takes an answer."""
        path = target_of(_path(name, what))
        write, paths = self._writer(what, path), [path, *([Extract.feeds_path(path)] if what == "extract" else [])]
        for each in paths:
            self._engine.require_writable(each, is_model=what == "model")
        save = partial(self._save, what, write, paths)
        existing = [each for each in paths if each.is_file()]
        if not existing:
            save()
            return
        source = self._engine.model.folder.model_path
        is_source = source is not None and source.is_file() and any(each.samefile(source) for each in existing)
        text = f"{' and '.join(map(str, existing))} already exist{'' if existing[1:] else 's'}."
        if is_source:
            text = (
                f"{path} is the source model of this session. If you replace it, the original is lost, "
                "and this session's journal and traces can no longer be opened on that file."
            )
        choice = Choice("Replace the source model" if is_source else "Replace", save, destroys=True)
        self._view.prompt = Prompt(text, [choice], is_source, time.monotonic() + _OFFER)

    def _writer(self, what: str, path: Path) -> Callable[[], None]:
        session = self._session
        if what not in ("picture", "extract"):
            return partial(
                {"model": self._engine.save, "trace": session.save_trace, "report": session.save_report}[what], path
            )
        shown = pictured(self._view)
        if shown is None or (what == "extract" and shown.piece is None):
            raise WorkbenchError(f"There is no {what} to save. Show a site or a node first.")
        if what == "extract":
            return lambda: save_replacing(session.extract(shown.piece or ()), path)
        if path.suffix.lower() not in (".svg", ".gv", ".dot"):
            raise WorkbenchError("Give the picture a name that ends in .svg, or for Graphviz's source in .gv or .dot.")

        def write() -> None:
            text = shown.figure().to_svg() if path.suffix.lower() == ".svg" else shown.figure().to_graphviz().source
            with replacing(path) as file:
                file.write(text.encode())

        return write

    def _save(self, what: str, write: Callable[[], None], paths: Sequence[Path]) -> None:
        with self._view.tasks.running(f"Saving the {what}…", can_stop=False):
            write()
        files = " and ".join(f"{path} ({path.stat().st_size:,} bytes)" for path in paths)
        warning = self._engine.forced_warning if what in ("model", "trace", "extract") else ""
        self._view.notice = f"Saved the {what} as {files}. {warning}".strip()

    def load(self, name: str) -> None:
        """Load a trace of this model in the place of the history, or follow a trace of another export or a journal."""
        path = _path(name, "trace")
        decisions, made = read_decisions(path), self._decisions
        follow = Choice("Follow it", partial(self._follow, decisions))
        dropped = len(self._engine.history.undone)
        loss = f" That drops the {count(dropped, 'undone decision')}." if dropped else ""
        if is_journal(path) or not Trace(path).is_for(self._engine.model):
            what = "is a journal" if is_journal(path) else "was made for another model"
            text = (
                f"{path.name} {what}. Its {count(len(decisions), 'decision')} can be made here by pass and site name."
            )
            self._view.prompt = Prompt(text + loss, [follow])
        elif made:
            text = f"Loading {path.name} replaces the {count(made, 'decision')} of this session."
            self._view.prompt = Prompt(text, [Choice("Replace them", partial(self._load, path), destroys=True)])
        else:
            self._load(path)

    @property
    def _decisions(self) -> int:
        return len(self._engine.history.timeline) + len(self._engine.waiting)

    def _load(self, path: Path) -> None:
        with self._view.tasks.running(f"Loading {path.name}…", can_stop=False):
            self._session.load_trace(path)
        self._begin_again(f"Loaded {count(len(self._engine.history.steps), 'step')} from {path}.")

    def start_over(self) -> None:
        def action() -> None:
            with self._view.tasks.running("Starting over…", can_stop=False):
                self._session.start_over()
            self._begin_again("Started over.")

        decisions = count(self._decisions, "decision")
        text = f"Starting over discards {decisions}{', also from the journal' if self._engine.journal else ''}."
        choice = Choice("Discard and start over", action, destroys=True)
        self._view.prompt = Prompt(f"{text} To keep them, save the trace first.", [choice])

    def _begin_again(self, notice: str) -> None:
        view = self._view
        view.follow_history()
        view.pick, view.tab, view.notice = None, Tab.PROPOSAL, notice
