"""The widget's commands and panels without a browser, and with the jobs of its thread run by hand."""

import html
import queue
import re

from workbench.session.session import engine_of
from workbench.widgets.actions import Actions
from workbench.widgets.background_checks import ModelChecks
from workbench.widgets.panels import frame, status
from workbench.widgets.view import View


def words(markup):
    return " ".join(html.unescape(re.sub(r"<title>.*?</title>|<[^>]*>", " ", markup, flags=re.S)).split())


class Desk:
    def __init__(self, session):
        self.session, self.jobs = session, queue.Queue()
        self.view = View(session, ModelChecks(engine_of(session), self.jobs.put))
        self.do = Actions(self.view)

    def start_check(self):
        """Gives the job that delivers the verdict."""
        self.view.checks.start_next()
        return self.jobs.get(timeout=120)

    def answer(self, label):
        prompt = self.view.prompt
        self.view.clear_messages()
        self.do.answer(prompt.serial, [choice.label for choice in prompt.choices].index(label))

    def node(self, label):
        return next(node for node in self.view.engine.model.ordered() if label in (node.label, node.op))

    @property
    def outcomes(self):
        return [step.outcome for step in self.session.history]

    @property
    def status(self):
        return words(status.status(self.view))

    @property
    def stage(self):
        return words(frame.stage(self.view))

    @property
    def side(self):
        return words(frame.side(self.view))
