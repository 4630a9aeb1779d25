"""Defines the commands, their options and their help texts."""

from __future__ import annotations

import argparse
import contextlib
import json
from typing import Any, NoReturn

from workbench.errors import WorkbenchError


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # A script that relied on an abbreviation would break when a new option starts the same way.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise WorkbenchError(f"{message}. See `{self.prog} --help`.")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", ",").split(",") if sizes else []
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"write it as input=1,128, not {text!r}")
    return name, tuple(map(int, parts))


def _value(text: str) -> tuple[str, Any]:
    name, found, value = text.partition("=")
    if not name or not found:
        raise argparse.ArgumentTypeError(f"write it as rate=16000, not {text!r}")
    with contextlib.suppress(ValueError):
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    return name, value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def command_parser() -> argparse.ArgumentParser:
    printing = _Parser(add_help=False)
    printing.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    running = _Parser(add_help=False, parents=[printing])
    running.add_argument(
        "--feeds", metavar="F", help="inputs for the check: an .npz file or a test_data_set folder (default: generated)"
    )
    running.add_argument(
        "--custom-ops",
        metavar="LIBRARY",
        action="append",
        default=[],
        help="load a custom operator library into onnxruntime",
    )
    running.add_argument(
        "--time-limit", metavar="SECONDS", type=float, help="the time limit for one job in onnxruntime (default 120)"
    )
    running.add_argument("--python", metavar="PATH", help="use the onnxruntime of this other interpreter")
    sizing = _Parser(add_help=False)
    sizing.add_argument(
        "--shape", metavar="INPUT=1,128", type=_shape, action="append", default=[], help="fix an input's shape"
    )
    own = _Parser(add_help=False)
    own.add_argument(
        "--rules",
        metavar="FILE.py",
        action="append",
        default=[],
        help="run this Python file, and put the passes that it defines ahead of the shipped ones",
    )
    choosing = _Parser(add_help=False, parents=[running, sizing, own])
    choosing.add_argument(
        "--passes", metavar="A,B", type=_names, help="use only these passes, in this order (default: all)"
    )
    choosing.add_argument("--skip", metavar="A,B", type=_names, action="extend", help="leave these passes out")
    choosing.add_argument("--freeze", action="store_true", help="make constants of weights that are also inputs")
    choosing.add_argument(
        "--set",
        metavar="INPUT=VALUE",
        dest="values",
        type=_value,
        action="append",
        default=[],
        help="replace an input by a constant, such as 16000, true or [1,2]",
    )
    choosing.add_argument("--opset", metavar="N", type=int, help="raise the opset to at least N")
    choosing.add_argument(
        "--target",
        choices=["onnx", "onnxruntime"],
        default="onnx",
        help="the operators that passes may use; onnxruntime adds com.microsoft ones (default onnx)",
    )
    writing = _Parser(add_help=False)
    writing.add_argument("-o", "--output", metavar="OUT", required=True, help="where to write the model")
    writing.add_argument("--report", metavar="F", help="write an HTML report")
    checking = _Parser(add_help=False)
    checking.add_argument(
        "--check",
        choices=["auto", "model", "off"],
        default="auto",
        help="auto checks each step's changed nodes, and the whole model at the end; "
        "model also checks the whole model after each step; off checks nothing (default auto). "
        "A replay checks only the final model",
    )

    parser = _Parser(
        prog="workbench", description="Step through ONNX graph optimisation, one checked rewrite at a time."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, module: str, summary: str, *parents: _Parser) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, parents=parents)
        added.set_defaults(command=name, module=module)
        return added

    lab = command("lab", "lab", "open JupyterLab on the tour, or on a notebook with MODEL loaded", choosing, checking)
    lab.add_argument("model", metavar="MODEL", nargs="?")
    lab.add_argument(
        "--dir", metavar="FOLDER", default="workbench-notebooks", help="where the notebooks go (default %(default)s)"
    )
    optimize = command(
        "optimize",
        "rewriting",
        "run the passes, check each step, and say what fired and what was blocked",
        choosing,
        writing,
        checking,
    )
    optimize.add_argument("model", metavar="MODEL")
    optimize.add_argument("--trace", metavar="F", help="write the steps to a trace, for `replay`")
    profile = command(
        "profile", "profiling", "run the passes, and time each node and what each pass gained", choosing, checking
    )
    profile.add_argument("model", metavar="MODEL")
    profile.add_argument("--seconds", metavar="S", type=float, help="about how long to time each pass (default 1.5)")
    profile.add_argument("-o", "--output", metavar="OUT", help="also write the model")
    profile.add_argument("--report", metavar="F", help="write an HTML report, with the profile")
    profile.add_argument("--trace", metavar="F", help="write the steps to a trace, for `replay`")
    explain = command("explain", "rewriting", "say why passes do not fire on the model", choosing)
    explain.add_argument("model", metavar="MODEL")
    explain.add_argument("--pass", metavar="NAME", dest="pass_name", help="explain only this pass")
    explain.add_argument("--at", metavar="NAME", help="explain only the sites at this node or value")
    explain.add_argument(
        "--attempt", action="store_true", help="with --pass and --at, show the match comparison by comparison"
    )
    replay = command("replay", "rewriting", "repeat the steps of a trace", running, writing, checking)
    replay.add_argument("model", metavar="MODEL")
    replay.add_argument("trace", metavar="TRACE")
    replay.add_argument(
        "--follow",
        action="store_true",
        help="MODEL is another export: make the decisions by pass and site name, and list those that find no site",
    )
    extract = command("extract", "rewriting", "cut out a piece that runs alone, with its real inputs", choosing)
    extract.add_argument("model", metavar="MODEL")
    extract.add_argument(
        "--at",
        metavar="NAME",
        action="append",
        required=True,
        help="a node or value: take the largest site there, or else the node. Repeat it to take just the named nodes",
    )
    extract.add_argument("--pass", metavar="NAME", dest="pass_name", help="take the site of this pass")
    extract.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help="where to write the model; its inputs go to an .npz beside it",
    )
    refute = command("refute", "refuting", "search for a small graph on which a pass changes results", printing, own)
    refute.add_argument("pass_name", metavar="PASS", help="a shipped pass, or one that --rules defines")
    refute.add_argument("examples", metavar="EXAMPLE", nargs="*", help="a model on which it fires, to be varied")
    refute.add_argument("--seconds", metavar="S", type=float, default=5, help="how long to search (default 5)")
    refute.add_argument("--seed", metavar="N", type=int, default=0, help="another seed gives other graphs (default 0)")
    refute.add_argument("--test", action="store_true", help="print the counterexample as a test for pytest")
    refute.add_argument("-o", "--output", metavar="OUT", help="where to write the counterexample's model")
    diff = command("diff", "comparing", "say what changed between two models, and whether their outputs agree", running)
    diff.add_argument("a", metavar="A")
    diff.add_argument("b", metavar="B")
    diff.add_argument(
        "--tolerance",
        metavar="T",
        type=float,
        help="the relative tolerance (default: chosen from the models' element types)",
    )
    runtime = command(
        "runtime", "comparing", "say what onnxruntime's own optimizer fuses and leaves unfused", running, sizing
    )
    runtime.add_argument("model", metavar="MODEL")
    runtime.add_argument(
        "--level",
        choices=["basic", "extended", "all"],
        default="extended",
        help="onnxruntime's optimisation level (default extended)",
    )
    runtime.add_argument("--provider", metavar="NAME", default="CPU", help="the execution provider (default CPU)")
    runtime.add_argument(
        "--repair", action="store_true", help="search for equivalent spellings that onnxruntime fuses better"
    )
    runtime.add_argument("-o", "--output", metavar="OUT", help="where to write the repaired model")
    runtime.add_argument("--trace", metavar="F", help="write the repair's steps to a trace, for `replay`")
    runtime.add_argument("--opset", metavar="N", type=int, help="let the repair raise the opset to N")
    runtime.add_argument(
        "--budget", metavar="SECONDS", type=float, help="the time limit for the repair's search (default 60)"
    )
    command("passes", "rewriting", "list the passes", printing)
    return parser
