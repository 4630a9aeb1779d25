"""Static displays and the report."""

from html.parser import HTMLParser

import workbench as wb
from tests.graphs import gelu
from tests.widgets import models
from workbench.passes.catalogue import PASSES
from workbench.render.html import report
from workbench.render.html.static import to_html


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_records_show_their_pictures_as_images():
    s = wb.Session(wb.examples.tiny_gpt())
    explanation, proposal = s.explain("gelu_tanh"), s.propose()
    expected = [
        (explanation._repr_html_(), 1, "gelu_tanh: 0 ready, 2 blocked"),
        (explanation[0]._repr_html_(), 1, "Remedy (verified): raise the opset"),
        (proposal._repr_html_(), 2, proposal.summary),
        (s.accept()._repr_html_(), 2, "Step 1, accepted"),
        (to_html(s), 2, "in 1 step"),
        (wb.op.Relu(wb.op.Constant(value_float=1.0))._repr_html_(), 1, "Relu("),
    ]
    for markup, pictures, words in expected:
        page = Page(markup)
        assert page.tags.count("img") == pictures and words in page.text
        assert not {"svg", "style", "script"} & set(page.tags)


def test_every_pass_shows_its_docstring():
    for owner in PASSES:
        assert owner.summary.replace("`", "")[:30] in " ".join(Page(owner._repr_html_()).text.split())


def test_the_report_groups_alike_steps_and_leaves_the_session_as_it_was(tmp_path):
    s = wb.Session(models.chain(40))
    s.reject()
    s.run()
    s.undo()
    model = s.model
    s.save_report(tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert "38 steps like this one" in page.text and "sum_to_add: 1 site blocked" in page.text
    assert page.tags.count("article") == 7
    assert all(address.startswith("#") for address in page.addresses)
    assert s.model == model and s.redo().number == 40


def test_the_report_has_a_failure_with_its_counterexample(tmp_path):
    s = wb.Session(models.relu(), [models.drop_relu])
    s.run()
    s.save_report(tmp_path / "r.html")
    text = Page((tmp_path / "r.html").read_text("utf-8")).text
    assert "rolled back" in text and "Counterexample" in text


def test_model_text_stays_text(tmp_path):
    s = wb.Session(models.hostile())
    shown = [s.reject()._repr_html_(), s.accept()._repr_html_(), s.explain()._repr_html_(), to_html(s)]
    s.save_report(tmp_path / "r.html")
    for markup, scripts in [*((markup, 0) for markup in shown), ((tmp_path / "r.html").read_text("utf-8"), 1)]:
        page = Page(markup)
        assert models.HOSTILE in page.text
        assert page.tags.count("script") == scripts and "x" not in page.addresses


def test_the_report_of_a_large_model_says_that_it_leaves_out_near_misses(tmp_path, monkeypatch):
    def text_of(limit):
        monkeypatch.setattr(report, "_SEARCHED", limit)
        wb.Session(gelu(cubic="0.05"), ["gelu_tanh"]).save_report(tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text("utf-8")).text

    thorough, quick = text_of(100), text_of(5)
    assert "1 site blocked" in thorough and "near misses are left out" not in thorough
    assert "1 site blocked" not in quick and "near misses are left out" in quick
