"""What programs written against a release rely on. Entries may be added and parameters appended, and nothing else."""

import inspect
import operator
import re
from pathlib import Path

import pytest

import workbench as wb
from tests.graphs import gelu
from workbench.cli import main
from workbench.cli.parser import command_parser

#: The parameters of each function. Those after a star are given by keyword.
CALLS = {
    "Session": "model passes * feeds opset target check shapes custom_ops time_limit python freeze values skip journal",
    "Session.accept": "self proposal * force whole",
    "Session.reject": "self proposal",
    "Session.reject_all": "self only",
    "Session.follow": "self trace * until progress",
    "Session.load_trace": "self path",
    "Session.extract": "self piece",
    "Session.activation": "self name",
    "Session.edit": "self name function * force",
    "Session.observe": "self callback",
    "Session.goto": "self count",
    "Session.run": "self only * until stop_on_failure progress keep_later",
    "Session.explain": "self only * at",
    "Session.attempt": "self which * at",
    "Session.apply_remedy": "self site",
    "Session.waive": "self site blocker * force",
    "Session.save": "self path",
    "Session.save_trace": "self path",
    "Session.save_report": "self path",
    "replay": "model trace *",
    "diff": "a b * feeds tolerance custom_ops time_limit python",
    "runtime": "model * repair level provider feeds opset shapes budget progress custom_ops time_limit python",
    "latency": "session",
    "profile": "session * seconds progress",
    "Session.to_svg": "self colour",
    "Session.to_graphviz": "self colour",
    "from_function": "function name * split watch",
    "from_onnxscript": "rules name",
    "rule": "function",
    "visit": "* exact",
    "together": "*",
    "op.one_of": "* called",
    "like": "node *",
    "Rewrite": "find replace * where exact onnxruntime only opset",
    "Blocker": "kind at expected found",
    "examples.tiny_gpt": "layers",
    "testing.assert_fires": "rule model gives *",
    "testing.assert_blocked": "rule model kind * node",
    "testing.assert_keeps_results": "rule model * feeds target",
    "testing.assert_not_refuted": "rule examples * graphs seed",
    "testing.passes_with": "* only",
    "refute": "rule examples * seconds seed graphs",
}

RUNNING = "--json --feeds --custom-ops --time-limit --python"
CHOOSING = f"{RUNNING} --shape --passes --opset --target --freeze --set --skip --rules"
OPTIONS = {
    "lab": f"{CHOOSING} --dir --check",
    "extract": f"{CHOOSING} --at --pass -o --output",
    "optimize": f"{CHOOSING} -o --output --report --check --trace",
    "profile": f"{CHOOSING} -o --output --report --check --trace --seconds",
    "explain": f"{CHOOSING} --pass --at --attempt",
    "replay": f"{RUNNING} -o --output --report --check --follow",
    "diff": f"{RUNNING} --tolerance",
    "runtime": f"{RUNNING} --shape --level --provider --repair -o --output --trace --opset --budget",
    "refute": "--json --rules --seconds --seed --test -o --output",
    "passes": "--json",
}

PASSES = """
absorb_inverse attention attention_groups attention_heads bias_gelu constant_if conv_add conv_bn conv_mul dead_code
einsum_to_matmul fold_constants fold_fills fold_shapes gelu_erf gelu_tanh hard_sigmoid hard_swish inline_functions
keep_dims layer_norm lift_bias matmul_add merge_casts merge_clips merge_concats merge_constants merge_duplicates
merge_expands merge_layout merge_reshapes merge_scales merge_shifts merge_sizes merge_slices merge_transposes mish
move_activation move_cast move_transpose neutral_arithmetic norm_affine open_sequence pad_conv pad_pool remove_broadcast
remove_cast remove_identity remove_no_op remove_scatter remove_size_limit reshape_rest reshape_target rms_norm
scale_matmul simplify_sizes sink_transposes skip_layer_norm slices_to_split softmax split_concat split_sequence
squeeze_activation sum_to_add sum_to_mean swish transpose_gemm unflatten_batch unflatten_matmul unused_initializers
zero_state failing_branch stale_declarations unflatten_softmax
attention_cache attention_sizes bn_conv crop_conv depth_to_space dilated_conv gather_conv group_norm
group_query_attention matmul_broadcast move_quantised norm_casts rotary scale_choice scale_conv shift_conv skip_rms_norm
skip_sum slices_to_depth space_to_depth
"""


@pytest.mark.parametrize("name", CALLS)
def test_calls_keep_their_parameters(name):
    parameters = inspect.signature(operator.attrgetter(name)(wb)).parameters
    positional, _, keywords = (part.split() for part in CALLS[name].partition("*"))
    by_place = [key for key, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    assert by_place[: len(positional)] == positional
    assert set(keywords) <= parameters.keys()
    added = [parameters[key] for key in parameters.keys() - {*positional, *keywords}]
    assert [p.name for p in added if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)] == []


def test_records_keep_their_attributes():
    session = wb.Session(gelu(opset=18), ["gelu_tanh"])
    site = session.explain()[0]
    attempt = session.attempt("gelu_tanh", at="t")
    session.apply_remedy(site)
    anchor, run = session.propose().anchor, session.run()
    step = run.steps[0]
    records = [
        (session, "model name nodes_before node_count passes history propose proposals undo redo check close"),
        (session, "bytes_before byte_count widget start_over to_graphviz to_svg"),
        (session.extract(session.model.graph.node[0].name), "model feeds save"),
        (session.passes[0], "name summary doc exact to_graphviz to_svg"),
        (run, "steps nodes_before nodes_after bytes_before bytes_after check stopped"),
        (step, "number pass_name proposal check decision applied forced waived outcome node_count to_graphviz to_svg"),
        (step.proposal, "pass_name summary exact anchor nodes bindings waived bytes_change to_graphviz to_svg"),
        (step.check, "verdict reason error runs outputs counterexample region model"),
        (step.check.outputs[0], "name agrees error tolerance index expected found"),
        (session.explain(), "ready blocked to_json"),
        (site, "pass_name status nodes blockers remedy events proposal equivalence check to_graphviz to_svg"),
        (attempt, "pass_name proposal blockers comparisons to_json"),
        (attempt.comparisons[0], "outcome text bindings source"),
        (site.blockers[0], "kind node expected found message source bytes_change"),
        (site.remedy, "text verified changes_interface changes_numbers"),
        (anchor, "op label input output operands results inputs outputs operand attribute attributes is_pure"),
        (anchor.output, "name dtype rank shape is_constant constant scalar producer source readers is_output uses"),
        (wb.refute("mish", graphs=1), "verdict model feeds fired tried varied before after contrasts"),
        (wb.refute("mish", graphs=1), "raised inexact crashed survived to_test to_json"),
        (wb.diff(gelu(), session.model), "regions interface check first_difference differs to_json"),
        (wb.diff(gelu(), gelu()), "errors overflows error_survey overflow_survey"),
        (wb.runtime(gelu()), "timeline check culprits unfused repair to_json"),
    ]
    assert [name for record, names in records for name in names.split() if not hasattr(record, name)] == []


def test_the_exports_are_those_of_the_reference():
    page = (Path(__file__).parent.parent / "docs" / "python.md").read_text("utf-8")
    table = page[page.index("| names |") : page.index("## Session")]
    assert set(re.findall(r"`(\w+)`", table)) == {*wb.__all__, "examples", "testing"}
    assert all(hasattr(wb, name) for name in wb.__all__)


def test_passes_keep_their_names():
    assert len(wb.Session(gelu(), PASSES.split(), check="off").passes) == len(PASSES.split())


@pytest.mark.parametrize("command", OPTIONS)
def test_commands_keep_their_options(command, capsys):
    with pytest.raises(SystemExit):
        command_parser().parse_args([command, "--help"])
    assert set(OPTIONS[command].split()) <= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", capsys.readouterr().out))


def test_an_abbreviation_is_refused_since_a_new_option_would_break_it(capsys):
    assert main(["passes", "--js"]) == 2
    assert "unrecognized arguments: --js" in capsys.readouterr().err
