"""Records what watched functions and their helpers do, line by line, through `sys.settrace`."""

from __future__ import annotations

import functools
import inspect
import sys
import sysconfig
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeAlias, TypeVar

from onnx import helper

from workbench.adapters.watching.foreign_nodes import Shape, Sightings, shape_of
from workbench.errors import RuleError

T = TypeVar("T")
Watched: TypeAlias = Callable[..., Any] | Iterable[Callable[..., Any]]
_Tracer: TypeAlias = Callable[[FrameType, str, Any], Any]

#: A helper that runs more lines than this is searching the whole graph, so only its result is kept.
_HELPER_LINES = 400
#: Packages whose functions are never the matcher's own helpers. The same goes for the standard library.
_LIBRARIES = {"numpy", "google", "onnx", *sys.stdlib_module_names}
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass(eq=False)
class Line:
    number: int
    #: The local variables just before it ran.
    variables: dict[str, Any]
    #: The calls that it made, by the line and column at which each ends in the source.
    calls: dict[tuple[int | None, int | None], Call] = field(default_factory=dict)
    error: BaseException | None = None


@dataclass(eq=False)
class Call:
    code: CodeType
    module: dict[str, Any]
    #: The first argument that is a node, as it was when the call began.
    node: Shape | None
    is_watched: bool
    #: None where they were not recorded.
    lines: list[Line] | None
    result: Any = None
    #: The exception that ended it.
    error: BaseException | None = None
    #: For the outermost call: the nodes that were made during it.
    made: list[Shape] = field(default_factory=list)
    #: For the outermost call: the nodes and graphs that it handled.
    seen: Sightings = field(default_factory=Sightings)


def watched_code(watch: Watched) -> frozenset[CodeType]:
    """Return the code of a function or method, of all methods of a class or an object, or of several of those."""
    if isinstance(watch, list | tuple | set | frozenset):
        if not watch:
            raise RuleError("`watch` is empty. Give the functions that decide at one node.")
        return frozenset().union(*map(watched_code, watch))
    inner: Any = watch.func if isinstance(watch, functools.partial) else getattr(watch, "__func__", watch)
    inner = inner if isinstance(inner, type) else inspect.unwrap(inner)
    if inspect.isfunction(inner):
        return frozenset([_undecorated(inner).__code__])
    bases = (inner if isinstance(inner, type) else type(inner)).__mro__
    members = (getattr(member, "__func__", member) for base in bases for member in vars(base).values())
    if methods := [member for member in members if inspect.isfunction(member)]:
        return watched_code(methods)
    raise RuleError(f"`watch` takes functions, methods or classes that are written in Python, not {watch!r}.")


def _undecorated(function: FunctionType) -> FunctionType:
    """Return the function inside a wrapper that takes `*args` and was made without `functools.wraps`."""
    if function.__code__.co_flags & inspect.CO_VARARGS:
        held = inspect.getclosurevars(function).nonlocals.values()
        if len(inner := [item for item in held if inspect.isfunction(item) and item is not function]) == 1:
            return _undecorated(inspect.unwrap(inner[0]))
    return function


class Recorder:
    """Calls `on_call` after each outermost call of a watched function that was given a node."""

    def __init__(self, watched: Collection[CodeType], on_call: Callable[[Call], None]) -> None:
        self.watched, self._on_call, self._lock = watched, on_call, threading.Lock()
        self.is_running = False
        #: The watched functions that were called without a node.
        self.nodeless: set[str] = set()

    def run(self, function: Callable[[], T]) -> T:
        """Call the function, and trace the threads that it starts too.

        A debugger's or coverage's tracer still gets every event, and is in place afterwards.
        """
        for_threads, own = threading.gettrace(), _Thread(self, sys.gettrace())
        self.is_running = True
        threading.settrace(lambda *event: _Thread(self, for_threads).start(*event))
        sys.settrace(own.enter)
        try:
            return function()
        finally:
            sys.settrace(own.other)
            threading.settrace(for_threads)  # type: ignore[arg-type, unused-ignore]
            self.is_running = False

    def report(self, call: Call) -> None:
        with self._lock:
            self._on_call(call)


class _Thread:
    """Traces one thread. `other` is the tracer that it would have without us."""

    def __init__(self, recorder: Recorder, other: Any) -> None:
        self._recorder, self.other = recorder, other
        self._stack: list[tuple[FrameType, Call]] = []

    def start(self, frame: FrameType, event: str, argument: Any) -> _Tracer | None:
        sys.settrace(self.enter)
        return self.enter(frame, event, argument)

    def _forward(self, tracer: _Tracer, frame: FrameType, event: str, argument: Any) -> Any:
        answer = tracer(frame, event, argument)
        # coverage installs itself again when it is called, and a debugger removes itself when told to continue.
        if (now := sys.gettrace()) != self.enter:
            self.other = now
            sys.settrace(self.enter)
        return answer

    def enter(self, frame: FrameType, event: str, argument: Any) -> _Tracer | None:
        theirs = self.other and self._forward(self.other, frame, event, argument)
        if not self._recorder.is_running:
            # This thread has outlived the run.
            sys.settrace(self.other)
            return theirs or None
        call = self._begin(frame)
        if call is None:
            return theirs and self._local(None, theirs)
        self._stack.append((frame, call))
        if call.lines is not None:
            self._stack[0][1].seen.add(frame.f_locals.values())
        return self._local(call, theirs)

    def _begin(self, frame: FrameType) -> Call | None:
        """Return the record of a call, or None if it is not to be recorded."""
        code = frame.f_code
        is_watched = code in self._recorder.watched
        if not self._stack:
            if not is_watched:
                return None
            if node := _node_argument(frame):
                return Call(code, frame.f_globals, node, True, [])
            self._recorder.nodeless.add(code.co_qualname)
            return None
        caller_frame, caller = self._stack[-1]
        is_direct = frame.f_back is caller_frame and bool(caller.lines)
        is_inner = code.co_flags & inspect.CO_GENERATOR or code.co_name.endswith("comp>")
        if code is not helper.make_node.__code__ and (is_inner or not is_direct):
            return None
        lines: list[Line] | None = [] if is_watched or not _is_library(frame) else None
        call = Call(code, frame.f_globals, _node_argument(frame), is_watched, lines)
        if is_direct and caller.lines:
            caller.lines[-1].calls[_ends(caller_frame.f_code)[caller_frame.f_lasti // 2]] = call
        return call

    def _local(self, call: Call | None, theirs: _Tracer | None) -> _Tracer:
        def trace(frame: FrameType, event: str, argument: Any) -> _Tracer:
            nonlocal theirs
            if theirs:
                theirs = self._forward(theirs, frame, event, argument)
            if call is not None:
                self._note(call, frame, event, argument)
                frame.f_trace_lines = call.lines is not None or bool(theirs)
            return trace

        return trace

    def _note(self, call: Call, frame: FrameType, event: str, argument: Any) -> None:
        if event == "line":
            call.error = None
            if call.lines is not None:
                call.lines.append(Line(frame.f_lineno, dict(frame.f_locals)))
                if call.is_watched:
                    self._stack[0][1].seen.add(call.lines[-1].variables.values())
                call.lines = None if len(call.lines) > _HELPER_LINES and not call.is_watched else call.lines
        elif event == "exception" and not isinstance(argument[1], StopIteration):
            call.error = argument[1]
            if call.lines:
                call.lines[-1].error = call.error
        elif event == "return":
            call.result = argument
            if call.lines is not None:
                self._stack[0][1].seen.add([argument])
            self._stack.pop()
            if not self._stack:
                self._recorder.report(call)
            elif call.code is helper.make_node.__code__ and (made := shape_of(argument)):
                self._stack[0][1].made.append(made)


def _node_argument(frame: FrameType) -> Shape | None:
    return next(filter(None, map(shape_of, frame.f_locals.values())), None)


def _is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in _LIBRARIES and frame.f_code.co_filename.startswith((*_INSTALLED, "<frozen"))


@functools.lru_cache(maxsize=256)
def _ends(code: CodeType) -> list[tuple[int | None, int | None]]:
    """Return the line and column at which the expression of each instruction ends."""
    return [(line, column) for _, line, _, column in code.co_positions()]
