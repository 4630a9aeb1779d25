"""Runs a command, and measures the time and memory of it and its children."""

import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

MB = 2**20


@dataclass(frozen=True)
class Usage:
    seconds: float
    #: The processor time of all the processes together, which other work on the machine disturbs less.
    cpu: float
    #: The peak resident memory of all the processes together, and of the part not mapped from files, in MB.
    peak: float
    private: float


def measure(command: list[str], limit: float = 600) -> Usage | None:
    """Run and measure a command. Return None if it fails or exceeds the time limit."""
    started, used, peak, private = time.perf_counter(), _children_cpu(), 0, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    family, turn = [process], 0
    while process.poll() is None:
        if time.perf_counter() - started > limit:
            process.kill()
            process.wait()
            return None
        with contextlib.suppress(psutil.Error):
            if turn % 10 == 0:
                family = [process, *process.children(recursive=True)]
            usages = [member.memory_info() for member in family]
            peak = max(peak, sum(usage.rss for usage in usages))
            private = max(private, sum(usage.rss - getattr(usage, "shared", 0) for usage in usages))
        turn += 1
        time.sleep(0.01)
    usage = Usage(time.perf_counter() - started, _children_cpu() - used, peak / MB, private / MB)
    return usage if process.returncode == 0 else None


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def feeds_for(model: Path) -> Path | None:
    """The .npz file beside a model, if it has one."""
    return path if (path := model.with_suffix(".npz")).exists() else None


def optimize(model: Path, output: Path, *flags: str) -> list[str]:
    feeds = ["--feeds", str(path)] if (path := feeds_for(model)) else []
    return [sys.executable, "-m", "workbench", "optimize", str(model), "-o", str(output), *feeds, *flags]
