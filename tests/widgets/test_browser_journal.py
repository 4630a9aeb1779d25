"""Decisions last: the notebook of `workbench lab MODEL` through a reload, a restart and a resume."""

import re

import onnx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests import oracle
from tests.widgets import browser

pytestmark = pytest.mark.xdist_group("browser")


def test_decisions_outlast_a_reload_a_restart_and_going_back(chromium, tmp_path):
    onnx.save(wb.examples.tiny_gpt(3), tmp_path / "gpt.onnx")
    options = ["--opset", "20", "--passes", "gelu_tanh,layer_norm"]
    with browser.lab_server(tmp_path, str(tmp_path / "gpt.onnx"), *options) as address:
        lab = browser.Lab(chromium, address)
        page, widget = lab.page, lab.widget
        latest, still = widget.locator(".wb-latest"), page.locator(".wb-still")

        def save_and_reload():
            lab.command("docmanager:save")
            page.reload()
            lab.wait_for_kernel()

        lab.run_cell(0)
        lab.click("Accept")
        expect(still).to_contain_text("in 2 steps")
        save_and_reload()
        lab.click("Reject")
        expect(still).to_contain_text("in 3 steps")
        expect(still).to_be_hidden()

        page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(widget.locator(".wb-connection")).to_contain_text(re.compile("is disconnected.*resume from the journal"))
        expect(widget.get_by_role("button", name="Accept", exact=True)).to_be_disabled()
        save_and_reload()
        expect(still).to_be_visible()
        expect(still).to_contain_text(re.compile("disconnected.*Run the cell again.*in 3 steps.*rejected"))
        assert "model not found" not in page.locator(".jp-Notebook").inner_text()

        lab.run_cell(0)
        expect(latest).to_contain_text("Step 3 rejected: gelu_tanh at /h.1/mlp/act/Tanh")
        expect(widget.locator(".wb-banner")).to_contain_text("Resumed 3 steps")
        lab.tab("History")
        widget.locator(".wb-row", has_text="raise_opset").click()
        lab.settle()
        lab.click("Run")
        expect(widget.locator(".wb-banner")).to_contain_text(re.compile(r"kept 1 later.*1 site is held back"))
        expect(widget.locator(".wb-held")).to_have_text("gelu_tanh: 1 site blocked (rejected)")

        saved = tmp_path / "notebooks" / "gpt.optimized.onnx"
        saved.write_text("mine")
        lab.tab("Export")
        widget.get_by_role("button", name="Save model").dblclick()
        expect(widget.get_by_role("alertdialog")).to_contain_text("already exists")
        assert saved.read_text() == "mine"
        lab.click("Replace")
        assert oracle.census(onnx.load(saved))["Gelu"] == 2
        assert not [error for error in lab.errors if "blob:" in (error.stack or "")]
