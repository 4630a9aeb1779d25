"""Makes a model of a graph that a student has typed, and answers a typo with the line that it is on."""

from __future__ import annotations

import re
from collections.abc import Iterable

from onnx import ModelProto, checker, parser, shape_inference

from workbench.errors import ModelError, RuleError
from workbench.graph.io.load import load
from workbench.rules.terms import require_operator
from workbench.words import did_you_mean


class TypoError(ModelError):
    def _render_traceback_(self) -> list[str]:
        """Have IPython show the message alone, since the fault is in the text and not in any code."""
        return str(self).splitlines()


def graph(text: str, opset: int = 20) -> ModelProto:
    """Return the model of a graph in ONNX text, written without its header and name.

    For example `(float[N] x) => (float[N] y) <float k = {2}> { y = Mul(x, k) }`.
    """
    lines = text.split("\n")
    try:
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g\n{text}')
    except (parser.ParseError, RuntimeError, ValueError, IndexError) as error:
        raise _parse_error(error, lines) from None
    known = {info.name for info in model.graph.input} | {tensor.name for tensor in model.graph.initializer}
    defined = known.union(*(node.output for node in model.graph.node))
    for node in model.graph.node:
        try:
            require_operator(node.op_type)
        except RuleError as error:
            raise _at(lines, [node.op_type], str(error)) from None
        for name in sorted(set(node.input) - defined - {""}):
            raise _at(lines, [name], f"Nothing defines {name!r}.{did_you_mean(name, defined - set(node.output))}")
    for name in (info.name for info in model.graph.output if info.name not in defined):
        raise _at(lines, [name], f"No node computes the output {name!r}.")
    try:
        checker.check_model(model, full_check=True)
        load(model)
    except (checker.ValidationError, shape_inference.InferenceError, ModelError) as error:
        cause = re.sub(r"\[\w+Error\] |Inference error\(s\): ", "", str(error).strip().split("\n")[0])
        named = [node.op_type for node in model.graph.node if node.op_type in str(error)]
        raise _at(lines, named, cause) from None
    return model


def _parse_error(error: Exception, lines: list[str]) -> TypoError:
    message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    if (place := re.search(r"line: (\d+) column: (\d+)", message)) is None:
        return TypoError(f"The graph has a number that cannot be read ({message}).")
    number, column = min(max(int(place[1]) - 2, 0), len(lines) - 1), int(place[2]) - 1
    # The parser notices what is missing only at the next word, which may be on a later line.
    while number and not lines[number][:column].strip() and "not found" in message:
        number, column = number - 1, len(lines[number - 1].rstrip())
    cause = re.sub(r"Expected character (.) not found", r"Expected `\1` here", message.strip().split("\n")[-1])
    return _marked(lines, number, column, cause)


def _at(lines: list[str], words: Iterable[str], cause: str) -> TypoError:
    """Mark the first place that has one of these words."""
    for word in words:
        for number, line in enumerate(lines):
            if found := re.search(rf"(?<!\w){re.escape(word)}(?!\w)", line):
                return _marked(lines, number, found.start(), cause)
    return TypoError(f"The graph is not valid: {cause}")


def _marked(lines: list[str], number: int, column: int, cause: str) -> TypoError:
    line = lines[number]
    indent = len(line) - len(line.lstrip())
    return TypoError(f"Line {number + 1} of the graph: {cause}\n    {line.strip()}\n    {' ' * (column - indent)}^")
