"""Each view of a proposal or a run gives the change in bytes, and says what is held back for size."""

import json

import onnx
import pytest

import workbench as wb
from tests.oracle import parse
from tests.widgets.by_hand import Desk, words
from workbench.cli import main
from workbench.render.html.static import to_html
from workbench.words import size

MODEL = parse(
    """g (float[512,512] x) => (float[512,512] y) <int64[2] s = {512, 512}, float[3] spare = {1, 2, 3}> {
        twos = ConstantOfShape<value = float[1] {2}>(s)  y = Pow(twos, x) }"""
)
CONSTANTS = "Constants: 28 bytes → 16 bytes (−12 bytes)"
HELD = "1 site blocked by size; it would add 1.0 MB, and can be waived"


@pytest.mark.parametrize(
    ("number", "text"),
    [(1, "1 byte"), (9999, "9,999 bytes"), (10_000, "10.0 kB"), (999_990, "1.0 MB"), (24 * 10**8, "2.40 GB")],
)
def test_units(number, text):
    assert size(number) == text


def test_in_python(tmp_path):
    with wb.Session(MODEL, check="off") as session:
        assert all("(constants −12 bytes)" in show(session.propose()) for show in (repr, to_html))
        run = session.run(progress=False)
        for text in (repr(run), words(to_html(session))):
            assert CONSTANTS in text and HELD in text
        session.save_report(tmp_path / "report.html")
        report = words((tmp_path / "report.html").read_text())
        assert all(text in report for text in (CONSTANTS, HELD, "(constants −12 bytes)", "makes the step at this cost"))


def test_in_the_widget():
    with wb.Session(MODEL) as session:
        desk = Desk(session)
        assert "constants −12 bytes" in desk.stage
        desk.do.run()
        assert f"1 site is held back for size. {CONSTANTS}" in desk.status and HELD in desk.stage


def test_on_the_command_line(tmp_path, capfd):
    onnx.save(MODEL, tmp_path / "in.onnx")
    command = ["optimize", str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx"), "--check", "off"]
    assert main(command) == 0
    text = capfd.readouterr().out
    assert CONSTANTS in text and HELD in text
    assert main([*command, "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["bytes_before"], result["bytes_after"], result["steps"][0]["bytes_change"]) == (28, 16, -12)
    assert result["blocked"][0]["blockers"][0]["bytes_change"] == 2**20 - 16
