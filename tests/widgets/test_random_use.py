"""Whatever the widget offers can be clicked, in any order. WORKBENCH_CLICKS sets how many clicks each seed makes."""

import json
import os
import random
from collections import defaultdict
from html.parser import HTMLParser

import pytest

import workbench as wb
from tests import oracle
from tests.adapters.matchers import MATCHERS, planted
from tests.widgets.by_hand import Desk, words
from workbench import display
from workbench.widgets.panels import frame, status, toolbar

CLICKS = int(os.environ.get("WORKBENCH_CLICKS", 150))
#: Commands that need a file name, or that only measure and take long.
LEFT_OUT = {"save", "load", "measure", "profile", "refute"}
DECIDING = {"accept", "reject", "undo", "redo", "goto", "go_before", "run", "accept_all", "reject_all", "answer"}
DECIDING |= {"apply_remedy", "waive", "keep_anyway"}


@wb.rule
def drop_tanh(x):
    return wb.Rewrite(find=wb.op.Tanh(x), replace=x)


class Controls(HTMLParser):
    """The arguments of each command that a page offers."""

    def __init__(self, page):
        super().__init__()
        self.offered = defaultdict(list)
        self.feed(page)

    def handle_starttag(self, name, pairs):
        given = dict(pairs)
        command, arguments = given.get("data-do"), json.loads(given.get("data-args", "[]"))
        if "disabled" in given or command in LEFT_OUT:
            return
        if name == "select":
            self._select = command, arguments
        elif name == "option":
            self.offered[self._select[0]].append([*self._select[1], given["value"]])
        elif name == "input" and command:
            values = {"checkbox": ["checked" not in given], "range": ["0", given.get("max")], "search": ["", "mul"]}
            self.offered[command] += [[*arguments, value] for value in values[given["type"]]]
        elif command:
            self.offered[command].append(arguments)
        elif "data-key" in given:
            self.offered["click"].append([given["data-key"]])


def click_about(desk, seed, clicks):
    chance, made = random.Random(seed), []
    for _ in range(clicks):
        before = desk.view.history_key
        page = "".join(part(desk.view) for part in (frame.stage, toolbar.head, status.status, frame.side))
        assert "wb-error" not in page, (made[-8:], words(page[page.find("wb-error") :])[:300])
        offered = Controls(page).offered
        weights = [
            {"click": 4, "tab": 4, "side": 2, "answer": 20, "run": 0.2, "colour": 0.3}.get(name, 1) for name in offered
        ]
        (command,) = chance.choices(list(offered), weights)
        made.append((command, *chance.choice(offered[command])))
        desk.view.clear_messages()
        try:
            getattr(desk.do, command)(*made[-1][1:])
        except Exception as error:
            raise AssertionError(made[-8:]) from error
        assert command in DECIDING or desk.view.history_key == before, made[-8:]
    return made


def test_passes_that_are_wrong_or_wrapped_lead_to_no_error_either():
    model, fuse, watch = MATCHERS["own"]
    passes = [wb.from_function(fuse, watch=watch), drop_tanh, "gelu_tanh"]
    desk = Desk(wb.Session(planted(model, "after t", random.Random(0)), passes))
    desk.do.ask_about(passes[0].name)
    assert "matchers.py" in display.report(desk.session)
    click_about(desk, 0, CLICKS)


@pytest.mark.parametrize(("name", "seed"), [("control_flow_ts", 0), ("tf_conv1d_gelu", 1)])
def test_no_click_leads_to_an_error_and_the_journal_ends_where_the_session_does(name, seed, tmp_path):
    path, feed = oracle.export(name)
    desk = Desk(wb.Session(path, feeds=feed, journal=tmp_path / "journal"))
    assert len({command for command, *_ in click_about(desk, seed, CLICKS)}) > 15
    model, outcomes = desk.session.model, desk.outcomes
    resumed = Desk(wb.Session(path, feeds=feed, journal=tmp_path / "journal"))
    assert (resumed.session.model, resumed.outcomes) == (model, outcomes)
