"""Each panel by what a click does to the page, in real JupyterLab. One server and one kernel serve all."""

import json
import re
from pathlib import Path

import onnx
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests import oracle
from tests.widgets import browser, models

pytestmark = pytest.mark.xdist_group("browser")

GPT = "wb.Session(wb.examples.tiny_gpt(), opset=23)"
SLOW = "wb.Session(chain(2000), [slow_sums(0.02, lambda: s)], check='off')"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def tour(chromium, folder):
    """The tour, and the source of its first cell before any test has replaced it."""
    with browser.lab_server(folder) as address:
        lab = browser.Lab(chromium, address)
        cells = json.loads((folder / "notebooks" / "01-tour.ipynb").read_text("utf-8"))["cells"]
        lab.first_cell = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        lab.run_cell(1, f"get_ipython().run_line_magic('run', {str(Path(models.__file__))!r})")
        yield lab


@pytest.fixture
def lab(tour):
    yield tour
    assert not [error for error in tour.errors if "blob:" in (error.stack or "")]
    assert not [url for url in tour.requests if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)]


def latest(lab):
    return lab.widget.locator(".wb-latest")


def stage(lab):
    return lab.widget.locator(".wb-stage-slot")


def side(lab):
    return lab.widget.locator(".wb-side-slot")


def boxes(lab, mark):
    return stage(lab).locator(f".wb-box.wb-{mark}")


def click(lab, target):
    target.click()
    lab.settle()


def test_the_tour_accepts_rejects_and_undoes(lab):
    lab.run_cell(0, lab.first_cell)
    title, nodes = stage(lab).locator(".wb-bar"), lab.widget.locator(".wb-nodes")
    expect(boxes(lab, "added")).to_contain_text("Gelu")
    expect(boxes(lab, "removed")).to_have_count(8)
    first, size = title.text_content(), nodes.text_content()

    lab.click("Accept")
    expect(latest(lab)).to_contain_text(re.compile("✓ pass.*Step 2 accepted: gelu_tanh.*model's outputs agree"))
    expect(nodes).not_to_have_text(size)
    second = title.text_content()
    assert second != first

    lab.click("Reject")
    expect(latest(lab)).to_contain_text("Step 3 rejected")
    expect(title).not_to_have_text(second)

    lab.click("Undo")
    expect(title).to_have_text(second)
    lab.click("Undo")
    expect(title).to_have_text(first)
    expect(nodes).to_have_text(size)
    lab.click("Redo")
    expect(title).to_have_text(second)


def test_keys_decide_and_leave_the_notebook_alone(lab):
    lab.show("wb.Session(chain(5))")
    cells = lab.page.locator(".jp-Notebook .jp-Cell").count()
    click(lab, stage(lab).locator(".wb-corner").first)
    for key, text in [("A", "Step 1 accepted"), ("r", "Step 2 rejected"), ("u", "Step 1"), ("ArrowRight", "Step 2")]:
        lab.page.keyboard.press(key)
        expect(latest(lab)).to_contain_text(text)
    expect(side(lab)).to_contain_text("3 sites pending")
    lab.page.keyboard.press("x")
    lab.page.keyboard.press("n")
    expect(side(lab).locator(".wb-on")).to_have_text("Sum#3")
    assert lab.page.locator(".jp-Notebook .jp-Cell").count() == cells


def test_a_cell_updates_every_view(lab):
    lab.show("wb.Session(chain(3))")
    lab.run_cell(1, "s")
    lab.run_cell(2, "s.accept();")
    expect(lab.page.locator(".wb-latest")).to_contain_text(["Step 1 accepted"] * 2)
    shown = lab.run_cell(1, "s.history[0]")
    expect(shown.locator("img")).to_have_count(2)
    assert shown.locator("img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0


def test_the_picture_zooms_pans_fits_and_expands(lab):
    lab.show(GPT)
    picture = stage(lab).locator(".wb-picture").first
    click(lab, stage(lab).get_by_role("button", name="Fit").first)
    fitted = picture.bounding_box()
    stage(lab).locator('[data-zoom="in"]').first.click()
    zoomed = picture.bounding_box()
    assert zoomed["width"] > fitted["width"] * 1.2
    stage(lab).locator(".wb-corner").first.hover()
    corner = stage(lab).locator(".wb-corner").first.bounding_box()
    lab.page.mouse.move(corner["x"] + 20, corner["y"] + 80)
    lab.page.mouse.down()
    lab.page.mouse.move(corner["x"] + 80, corner["y"] + 80, steps=3)
    lab.page.mouse.up()
    assert picture.bounding_box()["x"] == pytest.approx(zoomed["x"] + 60, abs=1)
    stage(lab).get_by_role("button", name="Fit").first.click()
    assert picture.bounding_box()["width"] == pytest.approx(fitted["width"])

    before = picture.locator(".wb-context").count()
    click(lab, picture.locator(".wb-stub").first)
    expect(picture.locator(".wb-context")).to_have_count(before + 1)


def test_the_inspector_shows_the_rule_and_a_node_with_its_past(lab):
    lab.show(GPT)
    lab.tab("Inspector")
    expect(side(lab).locator("pre")).to_contain_text("def gelu_tanh")
    expect(side(lab).locator("dt").first).to_have_text("x")
    lab.click("Accept")
    lab.widget.get_by_role("searchbox").fill("gelu")
    click(lab, side(lab).locator(".wb-row", has_text="Gelu").first)
    expect(boxes(lab, "chosen")).to_contain_text("Gelu")
    expect(side(lab)).to_contain_text(re.compile("approximate.*readers.*range.*Came from.*2 gelu_tanh.*Pow.*Tanh"))
    click(lab, boxes(lab, "plain").locator(".wb-title", has_text="MatMul").first)
    expect(side(lab).locator(".wb-heading")).to_contain_text("MatMul")


def test_the_overview_opens_scopes_and_bodies(lab):
    lab.show(GPT)
    lab.tab("Graph")
    layer = stage(lab).locator('[data-key="scope:h.0"]')
    expect(layer.locator(".wb-badge")).to_have_text(re.compile(r"\d+"))
    click(lab, layer)
    expect(stage(lab).locator('[data-key="scope:attn"]')).to_be_attached()
    lab.click("Model")
    expect(layer).to_be_attached()
    stage(lab).locator('[data-zoom="in"]').click()
    zoomed = layer.bounding_box()["width"]
    lab.click("Reject")
    assert layer.bounding_box()["width"] == pytest.approx(zoomed, abs=3)

    lab.show("wb.Session(branching())")
    lab.tab("Graph")
    click(lab, boxes(lab, "node").filter(has_text="If"))
    lab.click("Open then_branch")
    expect(stage(lab).locator(".wb-trail")).to_contain_text("choice: then_branch")
    expect(boxes(lab, "node")).to_contain_text("Sum")


def test_the_queue_picks_switches_reorders_and_decides_for_a_pass(lab):
    lab.show("wb.Session(wb.examples.tiny_gpt(), ['gelu_tanh', 'layer_norm', 'sum_to_add'], opset=23)")
    groups = side(lab).locator("[data-pass] b")
    lab.click("Passes…")
    lab.click("Try layer_norm earlier")
    click(lab, side(lab).get_by_role("checkbox", name="gelu_tanh"))
    lab.click("Done")
    expect(groups).to_have_text(["layer_norm", "sum_to_add"])
    expect(boxes(lab, "added")).to_contain_text("LayerNormalization")
    lab.pick("sum_to_add")
    expect(boxes(lab, "removed")).to_contain_text("Sum")
    lab.click("Reject all")
    expect(groups).to_have_text(["layer_norm"])
    lab.click("Accept all")
    expect(stage(lab)).to_contain_text("No proposal is pending")


def test_a_run_stops_at_a_breakpoint_and_the_history_goes_back(lab):
    lab.show(GPT)
    lab.widget.get_by_label("Breakpoint").select_option("pass:attention")
    lab.click("Run")
    expect(lab.widget.locator(".wb-banner")).to_contain_text("it reached a breakpoint")
    expect(boxes(lab, "added").filter(has_text="Attention")).to_be_visible()

    lab.tab("History")
    click(lab, side(lab).locator(".wb-row", has_text="gelu_tanh").first)
    expect(stage(lab).locator(".wb-bar")).to_contain_text("Step 2")
    expect(side(lab).locator(".wb-undone").first).to_contain_text("gelu_tanh")

    lab.tab("Timeline")
    expect(stage(lab).locator("tr", has_text="Gelu").locator("td")).to_contain_text(["Gelu", "0", "1", "+1"])
    expect(stage(lab).locator(".wb-dot").first).to_be_visible()
    lab.click("Measure latency")
    expect(stage(lab).locator(".wb-latency")).to_have_text(re.compile(r"[\d.]+ ms → [\d.]+ ms"))
    click(lab, stage(lab).locator(".wb-plot").first)
    expect(latest(lab)).not_to_contain_text("Step 2 ")

    lab.tab("Graph")
    stage(lab).get_by_label("Colour by").select_option("bytes")
    key = stage(lab).locator(".wb-scale i").last.evaluate("key => getComputedStyle(key).backgroundColor")
    expect(stage(lab).locator(".wb-heat-5 .wb-body").first).to_have_css("fill", key)


def test_stop_and_the_interrupt_end_a_run_and_input_meanwhile_is_dropped(lab):
    lab.show(SLOW)
    lab.widget.get_by_role("button", name="Run").dblclick()
    expect(lab.widget.locator(".wb-running")).to_contain_text("nodes")
    lab.page.keyboard.press("r")
    lab.widget.get_by_role("button", name="Stop").dblclick()
    lab.settle()
    expect(lab.widget.locator(".wb-banner")).to_contain_text("stopped because it was asked to")
    expect(latest(lab)).to_contain_text("accepted")
    lab.press("r")
    expect(latest(lab)).to_contain_text("rejected")

    lab.widget.get_by_role("button", name="Run").press("Enter")
    expect(lab.widget.locator(".wb-running")).to_contain_text("nodes")
    lab.command("kernelmenu:interrupt")
    expect(lab.widget.locator(".wb-banner")).to_contain_text("stopped because it was asked to")
    counted = lab.run_cell(1, "sum(step.outcome == 'rejected' for step in s.history), len(s.history) < 2000")
    expect(counted).to_contain_text("(1, True)")


def test_a_failed_check_shows_its_counterexample_and_can_be_kept(lab):
    lab.show("wb.Session(relu(), [drop_relu])")
    lab.click("Accept")
    expect(latest(lab)).to_contain_text(re.compile("fail.*rolled back"))
    expect(stage(lab)).to_contain_text(re.compile("Tolerance.*Worst element.*Counterexample"))
    lab.click("Keep anyway")
    expect(latest(lab)).to_contain_text("forced")
    lab.tab("Export")
    expect(lab.widget.get_by_role("alert")).to_contain_text("includes step 1 (drop_relu), which failed its check")
    expect(lab.widget.locator(".wb-nodes")).to_have_text("2 → 1 nodes")


def test_refute_shows_a_graph_on_which_the_shown_pass_is_wrong(lab):
    lab.show("wb.Session(relu(), [drop_relu])")
    lab.click("Refute")
    found = stage(lab).locator(".wb-refutation")
    expect(found).to_contain_text(re.compile("drop_relu refuted.*input.*before.*after"))
    expect(found.locator("img")).to_have_count(2)
    expect(latest(lab)).to_contain_text("as it was loaded")


def test_a_model_check_that_fails_later_offers_to_go_back(lab):
    lab.show("wb.Session(amplified(), [nudge])")
    lab.click("Accept")
    expect(latest(lab)).to_contain_text(re.compile("fail.*after it was applied"))
    lab.click("Go back to before step 1")
    expect(latest(lab)).to_contain_text("as it was loaded")
    expect(lab.widget.get_by_role("alert")).to_have_count(0)


def test_a_remedy_leads_from_a_blocked_site_to_a_fused_node(lab):
    lab.show("wb.Session(wb.examples.tiny_gpt())")
    lab.widget.get_by_role("searchbox").fill("h.1/mlp/act/Tanh")
    click(lab, side(lab).locator(".wb-row", has_text="Tanh").first)
    lab.click("Why not here?")
    expect(stage(lab).locator(".wb-blocker")).to_contain_text("opset 20")
    expect(lab.widget.get_by_role("button", name="Waive")).to_be_disabled()
    expect(boxes(lab, "blocked").locator(".wb-badge")).to_have_text("1")
    lab.widget.get_by_role("button", name="Apply remedy").dblclick()
    lab.settle()
    expect(lab.widget.get_by_role("alert")).to_have_count(0)
    expect(stage(lab).locator(".wb-bar")).to_contain_text("h.1/mlp/act/Tanh")
    lab.click("Accept")
    expect(latest(lab)).to_contain_text(re.compile("✓ pass.*gelu_tanh"))
    lab.tab("Graph")
    expect(boxes(lab, "chosen")).to_contain_text("Gelu")


def test_an_unfamiliar_spelling_is_recognised_and_fused(lab):
    lab.show("wb.Session(respelled_gelu(), ['gelu_tanh'])")
    lab.click("Ask why not")
    expect(stage(lab).locator(".wb-site")).to_contain_text(
        re.compile(r"spelling.*The nodes compute what the pattern does.*Remedy \(verified\)")
    )
    lab.click("Apply remedy")
    lab.click("Accept")
    expect(latest(lab)).to_contain_text(re.compile("✓ pass.*gelu_tanh"))
    lab.tab("Graph")
    expect(boxes(lab, "node")).to_contain_text(["Gelu"])
    expect(lab.widget.locator(".wb-nodes")).to_have_text("6 → 1 nodes")


def test_a_watched_matchers_blocker_opens_its_line_beside_the_graph(lab):
    setup = f"""import random, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.adapters.matchers import MATCHERS, planted
proto, fuse, watch = MATCHERS["own"]"""
    lab.show("wb.Session(planted(proto, 'after t', random.Random(0)), [wb.from_function(fuse, watch=watch)])", setup)
    lab.click("Ask why not")
    click(lab, stage(lab).get_by_role("button", name=re.compile(r"matchers\.py:\d+")))
    line = stage(lab).locator("mark")
    expect(line).to_contain_text('if gate is not None and gate.op_type == "Add"')
    for shown in (line, boxes(lab, "blocked")):
        shown.evaluate("element => element.closest('.wb-widget').scrollIntoView()")
        expect(shown).to_be_in_viewport()
    lab.press("Escape")
    expect(stage(lab).locator(".wb-blocker")).to_be_visible()


def test_an_attempt_is_stepped_through_with_the_pattern_beside_the_graph(lab):
    lab.show("wb.Session(near_gelu(), ['gelu_tanh'])")
    lab.click("Ask why not")
    lab.click("Step through")
    chosen = stage(lab).locator(".wb-comparison.wb-on")
    expect(side(lab)).to_be_hidden()
    expect(stage(lab).locator(".wb-caption")).to_have_text(["Pattern", "Graph"])
    expect(boxes(lab, "matched")).to_have_count(0)
    lab.press("n", "n", "n", "p")
    expect(chosen.locator(".wb-index")).to_have_text("3")
    expect(boxes(lab, "matched").first).to_be_attached()
    lab.click("Next ✕")
    expect(chosen.locator(".wb-no")).to_be_visible()
    expect(boxes(lab, "blocked").first).to_be_attached()
    click(lab, stage(lab).locator('[data-key^="node:"] .wb-title', has_text="Tanh"))
    expect(side(lab).locator(".wb-heading")).to_be_visible()
    lab.click("‹ Sites")
    expect(stage(lab).locator(".wb-blocker")).to_contain_text("0.044715")


def test_why_not_shows_its_progress_and_can_be_stopped(lab):
    # The search runs the shipped passes ahead, and they have thousands of steps to make here.
    lab.show("wb.Session(chain(20000), ['gelu_tanh'], check='off')")
    lab.widget.get_by_role("tab", name="Why not?").click()
    expect(lab.widget.locator(".wb-running")).to_contain_text("Asking why not: trying sum_to_add first")
    lab.click("Stop")
    expect(stage(lab)).to_contain_text("The search was stopped")
    expect(lab.widget.locator(".wb-nodes")).to_have_text("20,000 nodes")


def test_waiving_shows_the_damage(lab):
    lab.show("wb.Session(near_gelu(), ['gelu_tanh'])")
    lab.click("Ask why not")
    expect(boxes(lab, "blocked")).to_contain_text(["0.044715", "0.05"])
    expect(lab.widget.get_by_role("button", name="Apply remedy")).to_be_disabled()
    lab.widget.get_by_role("button", name="Waive").dblclick()
    lab.settle()
    expect(lab.widget.get_by_role("alert")).to_have_count(0)
    expect(stage(lab)).to_contain_text(re.compile("rolled back.*Waived: wrong.*Worst element"))
    lab.click("Keep anyway")
    expect(lab.widget.locator(".wb-nodes")).to_have_text("8 → 1 nodes")


def test_rejecting_one_fusion_accepting_the_rest_and_saving(lab, folder):
    lab.show(GPT)
    lab.click("Reject")
    lab.click("Run")
    lab.click("Save the model")
    for what in ("model", "trace", "report"):
        lab.click(f"Save {what}")
        expect(lab.widget.locator(".wb-banner")).to_contain_text(f"Saved the {what}")
    saved = onnx.load(folder / "notebooks" / "tiny_gpt.optimized.onnx")
    assert oracle.census(saved)["Gelu"] == 1
    assert wb.replay(wb.examples.tiny_gpt(), folder / "notebooks" / "tiny_gpt.trace.json").model == saved

    report = lab.page.context.browser.new_page()
    report.goto((folder / "notebooks" / "tiny_gpt.report.html").as_uri())
    page = report.locator("article:visible")
    expect(page).to_contain_text("The model against the original")
    report.locator("nav a", has_text="layer_norm").first.click()
    expect(page.locator(".wb-box.wb-added")).to_contain_text("LayerNormalization")
    report.keyboard.press("ArrowLeft")
    expect(page.locator("h2")).to_contain_text("gelu_tanh")
    report.close()


def test_a_pass_that_raises_shows_and_can_be_switched_off(lab):
    lab.show("wb.Session(relu(), [broken, drop_relu])")
    expect(stage(lab).get_by_role("alert")).to_contain_text("ValueError: no <b>luck</b>")
    click(lab, side(lab).get_by_role("checkbox", name="broken"))
    expect(boxes(lab, "removed")).to_contain_text("Relu")


def test_model_text_stays_text(lab):
    lab.show("wb.Session(hostile())")
    click(lab, boxes(lab, "removed"))
    expect(side(lab)).to_contain_text(models.HOSTILE)
    lab.click("Accept")
    for name in ("Graph", "Why not?", "Check", "Export", "History", "Queue"):
        lab.tab(name)
        expect(lab.widget.locator("script, img, [role=alert]")).to_have_count(0)
    assert lab.page.evaluate("window.hacked") is None


def test_a_decision_is_about_the_site_on_screen(lab):
    lab.show(GPT)
    accept = lab.widget.get_by_role("button", name="Accept", exact=True)
    accept.evaluate("button => { button.click(); button.click() }")
    lab.settle()
    expect(latest(lab)).to_contain_text("Step 2 accepted: gelu_tanh at /h.0/mlp/act/Tanh")
    lab.tab("Timeline")
    expect(accept).to_be_disabled()
    lab.click("Show the next proposal")
    lab.tab("Why not?")
    lab.widget.get_by_label("Pass", exact=True).select_option("layer_norm")
    lab.settle()
    lab.click("Next site")
    lab.click("Accept")
    expect(latest(lab)).to_contain_text(re.compile("Step 3 accepted: layer_norm at /h.0/ln_2"))


def test_controls_keep_their_identity(lab):
    lab.show(GPT)
    lab.widget.get_by_label("Breakpoint").select_option("pass:softmax")
    lab.click("Passes…")
    names = side(lab).locator(".wb-switch label")
    place = names.all_inner_texts().index("gelu_erf")
    side(lab).get_by_role("button", name="Try gelu_erf earlier").focus()
    lab.press("Enter", "Enter", "Enter")
    expect(names.nth(place - 3)).to_have_text("gelu_erf")
    side(lab).get_by_role("searchbox").fill("gelu")
    expect(names).to_have_text(["gelu_erf", "gelu_tanh", "bias_gelu"])
    click(lab, side(lab).get_by_role("checkbox", name="gelu_erf"))
    expect(lab.widget.get_by_label("Breakpoint")).to_have_value("pass:softmax")

    lab.tab("Export")
    stage(lab).get_by_label("File for the model").fill("mine.onnx")
    lab.tab("Export")
    lab.press("ArrowLeft")
    expect(stage(lab).get_by_role("tab", selected=True)).to_have_text("Profile")
    expect(latest(lab)).to_contain_text("Step 1 accepted")
    lab.press("ArrowRight")
    expect(stage(lab).get_by_label("File for the model")).to_have_value("mine.onnx")


def test_a_graph_can_be_walked_by_its_nodes_and_values(lab):
    lab.show(GPT)
    lab.tab("Graph")
    click(lab, stage(lab).locator('[data-key$="logits:output"]'))
    expect(side(lab)).to_contain_text(re.compile("Output.*logits.*values.*range"))
    expect(side(lab).locator(".wb-histogram")).to_be_visible()
    lab.press("b")
    for name in ("h.1", "mlp"):
        stage(lab).locator(f'[data-key="scope:{name}"]').press("Enter")
        lab.settle()
    click(lab, boxes(lab, "node").filter(has_text="MatMul").first)
    expect(side(lab)).to_contain_text("Weight B")
    chosen, room = boxes(lab, "chosen").bounding_box(), stage(lab).locator(".wb-viewport").bounding_box()
    for start, length in (("x", "width"), ("y", "height")):
        assert chosen[start] + chosen[length] / 2 == pytest.approx(room[start] + room[length] / 2, abs=3)
    lab.click("Accept")
    expect(stage(lab).locator(".wb-trail")).to_contain_text("h.1›mlp")

    lab.press("/")
    lab.page.keyboard.type("Gelu")
    lab.press("Enter", "ArrowDown", "Enter")
    expect(stage(lab).locator(".wb-trail")).to_contain_text("h.1›mlp›Gelu")
    lab.click("2 gelu_tanh")
    expect(stage(lab).locator(".wb-bar")).to_contain_text("Step 2 accepted")
    lab.click("Show the rule")
    expect(side(lab).locator("pre")).to_contain_text("def gelu_tanh")
    lab.press("/", "Enter")
    expect(side(lab)).to_contain_text("1 match for “Gelu”")


def test_the_widget_works_in_a_box_and_drives_an_observer(lab):
    setup = "import ipywidgets as w; s = wb.Session(chain(3)); label = w.Label()"
    watch = "s.observe(lambda s: setattr(label, 'value', f'{len(s.history)} so far'))"
    cell = lab.run_cell(0, f"{setup}\n{watch}\nw.VBox([s.widget(), label])")
    lab.click("Accept")
    expect(cell.locator(".widget-label")).to_have_text("1 so far")


def test_it_follows_the_theme_and_the_width(lab):
    lab.show(GPT)
    expect(lab.widget).to_have_css("background-color", "rgb(255, 255, 255)")
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(lab.widget).to_have_css("color-scheme", "dark")
    lab.command("apputils:change-theme", theme="JupyterLab Light")
    expect(lab.widget).to_have_css("color-scheme", "light")
    lab.page.set_viewport_size({"width": 900, "height": 1000})
    lab.pick("attention")
    lab.tab("Inspector")
    assert side(lab).bounding_box()["y"] == stage(lab).bounding_box()["y"]
    smallest = "texts => Math.min(...texts.map((t) => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a))"
    assert stage(lab).locator(".wb-picture text").evaluate_all(smallest) > 8.99
    stub = stage(lab).locator('[data-key^="above:"]').first
    edge, title = stub.bounding_box(), stub.locator("xpath=../*[@class='wb-title']").bounding_box()
    assert edge["y"] + edge["height"] <= title["y"]
    assert lab.widget.evaluate("root => root.scrollWidth <= root.clientWidth")
    lab.page.set_viewport_size({"width": 1400, "height": 1000})


def test_a_question_scrolls_into_sight(lab):
    lab.show("wb.Session(chain(4), ['sum_to_add'], check='off'); s.run(); s.goto(0)")
    lab.widget.focus()
    lab.page.set_viewport_size({"width": 1400, "height": 500})
    lab.widget.evaluate("root => root.scrollIntoView({block: 'end'})")
    expect(latest(lab)).not_to_be_in_viewport()
    lab.press("r")
    expect(lab.widget.locator(".wb-prompt")).to_be_in_viewport(ratio=0.9)
    lab.page.set_viewport_size({"width": 1400, "height": 1000})


def test_an_overview_that_needs_the_side_panels_room_opens_whole(lab):
    lab.page.set_viewport_size({"width": 900, "height": 1000})
    lab.show(f"wb.Session({str(oracle.export('modern/llama_kv_ts')[0])!r}, ['rms_norm'], check='off')")
    lab.tab("Graph")
    room, logits = stage(lab).bounding_box(), stage(lab).locator(".wb-box", has_text="logits").last.bounding_box()
    expect(stage(lab).locator(".wb-picture[data-cut]")).to_have_count(0)
    assert logits["x"] + logits["width"] <= room["x"] + room["width"]
    click(lab, stage(lab).locator(".wb-box", has_text="logits").last)
    expect(side(lab)).to_contain_text("logits")
    expect(side(lab)).to_be_visible()
    lab.page.set_viewport_size({"width": 1400, "height": 1000})
