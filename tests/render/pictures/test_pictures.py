import os
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

import workbench as wb
from tests import oracle
from tests.widgets import models
from workbench.graph.io.load import load
from workbench.render.pictures import dot
from workbench.render.pictures.layout import lay_out, to_dot
from workbench.render.pictures.overview import overview
from workbench.render.pictures.patterns import site_scenes
from workbench.render.pictures.proposals import proposal_scenes
from workbench.render.pictures.records import nodes_svg, proposal_svgs, site_svg
from workbench.render.pictures.scene import MAX_BOXES, Mark
from workbench.render.pictures.scopes import parts, whole

SVG = "{http://www.w3.org/2000/svg}"


def titles(scene, mark):
    return sorted(box.title for box in scene.boxes if box.mark is mark)


def test_a_proposal_marks_what_goes_and_comes_among_the_same_neighbours():
    s = wb.Session(wb.examples.tiny_gpt(), ["gelu_tanh"], opset=20, check="off")
    proposal = s.propose()
    before, after = proposal_scenes(proposal)
    assert titles(before, Mark.REMOVED) == ["Add", "Add", "Mul", "Mul", "Mul", "Mul", "Pow", "Tanh"]
    assert titles(after, Mark.ADDED) == ["Gelu"]
    assert titles(before, Mark.CONTEXT) == titles(after, Mark.CONTEXT) == ["Add", "MatMul"]
    assert any("B = 0.044715" in box.lines for box in before.boxes)
    assert {link.label for link in after.links} == {"f32[batch,sequence,128]"}
    s.accept(proposal)
    assert proposal_scenes(proposal) == (before, after)


def test_an_old_step_is_not_drawn_among_later_neighbours():
    s = wb.Session(models.chain(3), check="off")
    s.run()
    before, _ = proposal_scenes(s.history[0].proposal)
    assert titles(before, Mark.CONTEXT) == ["v0", "v1"]


@pytest.mark.parametrize("name", ["gpt2_ts", "llama_dynamo", "control_flow_ts", "keras_cnn_nhwc_raw"])
def test_every_step_of_an_export_has_two_pictures_that_differ(name):
    s = wb.Session(oracle.export(name)[0], opset=23, check="off")
    s.undo()
    while proposal := s.propose():
        before, after = proposal_svgs(proposal)
        assert before != after, proposal
        assert ElementTree.fromstring(before).tag == ElementTree.fromstring(after).tag == f"{SVG}svg"
        s.accept(proposal)


def test_model_text_stays_text_in_svg_and_never_reaches_dot():
    proposal = wb.Session(models.hostile(), check="off").propose()
    assert "script" not in to_dot(proposal_scenes(proposal)[0])
    picture = ElementTree.fromstring(proposal_svgs(proposal)[0])
    assert any(models.HOSTILE in title.text for title in picture.iter(f"{SVG}title"))
    assert not {f"{SVG}script", f"{SVG}img", f"{SVG}b"} & {element.tag for element in picture.iter()}


def test_a_large_graph_is_never_laid_out_whole():
    graph = load(models.chain(3000))
    assert "and 2,900 more nodes" in nodes_svg(graph.ordered())
    scopes, reached = [whole(graph.main)], 0
    for scope in scopes:
        assert len(overview(scope, {}).boxes) <= MAX_BOXES
        inner = parts(scope)
        scopes += [part for part in inner if part.nodes[1:]]
        reached += sum(len(part.nodes) == 1 for part in inner)
    assert reached == 3000


def test_the_overview_folds_by_the_scopes_of_either_torch_exporter():
    named = load(oracle.export("gpt2_ts")[0])
    assert {"transformer/h.0", "transformer/h.1"} <= {part.name for part in parts(whole(named.main))}
    noted = models.chain(40)
    for index, node in enumerate(noted.graph.node):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", f"h.{index // 20}", "add"]))
    assert [part.name for part in parts(whole(load(noted).main))] == ["h.0", "h.1"]


def test_a_value_that_everything_reads_is_named_and_not_drawn_each_time():
    scene = overview(whole(load(models.chain(20)).main), {})
    assert len(scene.links) == 21
    assert sum("also reads v0 input" in box.lines for box in scene.boxes) == 19


def test_a_blocker_has_its_number_and_one_row_on_both_sides():
    (site,) = wb.Session(models.near_gelu(), check="off").explain("gelu_tanh")
    scenes = site_scenes(site.finding)
    marked = [box for scene in (scenes.pattern, scenes.graph) for box in scene.boxes if box.mark is Mark.BLOCKED]
    assert [(box.badge, box.lines) for box in marked] == [("1", ("0.044715",)), ("1", ("B = 0.05",))]
    blocked = [g for g in ElementTree.fromstring(site_svg(site.finding)).iter() if "wb-blocked" in g.get("class", "")]
    assert len({g.get("transform").split(",")[1] for g in blocked}) == 1


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for dot is a script")
@pytest.mark.parametrize("works", [True, False])
def test_dot_on_the_path_is_used_unless_it_is_broken(works, tmp_path, monkeypatch):
    scene = proposal_scenes(wb.Session(models.chain(2), check="off").propose())[0]
    draw = (
        "import pygraphviz; print(pygraphviz.AGraph(string=sys.stdin.read()).draw(format='plain', prog='dot').decode())"
    )
    script = tmp_path / "dot"
    script.write_text(
        f"#!{sys.executable}\nimport sys; open(sys.argv[0] + '.ran', 'w'); {draw if works else 'exit(1)'}"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shutil.which("dot") == str(script)
    dot.run_dot.cache_clear()
    assert lay_out(scene).frames.keys() == {box.key for box in scene.boxes}
    assert (tmp_path / "dot.ran").exists()


def test_many_nodes_between_the_named_scopes_do_not_hide_them():
    model = models.chain(400)
    for index, node in enumerate(model.graph.node):
        node.name = f"/{('enc', 'dp', '', 'dec')[index // 100]}/Sum_{index}".replace("//", "/")
    assert [part.name for part in parts(whole(load(model).main))] == ["enc", "dp", "after dp", "dec"]


def test_a_scope_of_one_node_keeps_its_name():
    text = 'g (float[2] x) => (float[2] y) { ["/pre/Neg"] a = Neg(x) ["/post/Neg"] y = Neg(a) }'
    source = wb.Session(f'<ir_version: 10, opset_import: ["": 20]> {text}', check="off").to_graphviz().source
    assert "Neg pre" in source and "Neg post" in source


def test_the_main_output_has_its_own_box_among_many():
    inputs, outputs = (", ".join(f"float[2] {stem}.{n}.key" for n in range(30)) for stem in ("past", "present"))
    body = " ".join(f"present.{n}.key = Add(past.{n}.key, x)" for n in range(30))
    quoted = re.sub(r"\w+\.\d+\.key", r'"\g<0>"', f"g (float[2] x, {inputs}) => (float[2] logits, {outputs}) {{ {body}")
    scene = overview(whole(load(models.model(quoted + " logits = Neg(x) }")).main), {})
    ends = [(box.title, box.name) for box in scene.boxes if box.form == "value"]
    assert ends == [("x", "input"), ("past.…", "30 values"), ("logits", "output"), ("present.…", "30 values")]
    assert any(link.target.endswith("logits:output") for link in scene.links)
