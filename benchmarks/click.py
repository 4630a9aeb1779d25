"""Times a click on Accept until the next picture shows in JupyterLab, and a bare anywidget for comparison.

    python -m benchmarks.click MODEL [MODEL ...]

The bare widget answers a click with a 30-node graph that Graphviz lays out. Both use the `dot` on PATH, or else both
use pygraphviz. The clicks alternate between the two, so that a busy machine slows both.
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from tests.widgets.browser import CHROMIUM, Lab, chromium, lab_server

BARE = """
import shutil, anywidget, graphviz, pygraphviz, traitlets

class Bare(anywidget.AnyWidget):
    _esm = '''export default { render({ model, el }) {
        el.innerHTML = "<button id=bare>Next</button><div id=drawn style='height:100px;overflow:hidden'></div>";
        el.firstChild.onclick = () => model.send({});
        model.on("change:svg", () => { el.lastChild.innerHTML = model.get("svg") });
    } }'''
    svg = traitlets.Unicode().tag(sync=True)
    clicks = 0

def draw(widget, *_):
    widget.clicks += 1
    edges = " ".join(f"n{n // 2} -> n{n} n{n - 1} -> n{n}" for n in range(1, 30))
    source = f"strict digraph {{ label={widget.clicks} node [shape=box] {edges} }}"
    if shutil.which("dot"):
        widget.svg = graphviz.Source(source).pipe("svg").decode()
    else:
        widget.svg = pygraphviz.AGraph(string=source).draw(format="svg", prog="dot").decode()

bare = Bare()
bare.on_msg(draw)
bare
"""
# The time ends after the frame that shows the change has been painted.
TIMED_CLICK = """([button, picture]) => new Promise((resolve) => {
    const observer = new MutationObserver(() => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    });
    observer.observe(document.querySelector(picture), { childList: true, subtree: true, characterData: true });
    const start = performance.now();
    document.querySelector(button).click();
})"""
ACCEPT = '[data-do="accept"]'


def measure(lab: Lab, model: Path, clicks: int, opset: int | None, journal: bool) -> tuple[list[float], list[float]]:
    """Time clicks on the workbench and on the bare widget, in ms. Each waits for the previous one's model check."""
    kept = f"{model.stem}.journal" if journal else None
    lab.show(f"wb.Session({str(model.absolute())!r}, opset={opset}, journal={kept!r})")
    ours, bare = [], []
    while len(ours) < clicks and lab.widget.locator(ACCEPT).is_enabled():
        bare.append(lab.page.evaluate(TIMED_CLICK, ["#bare", "#drawn"]))
        ours.append(lab.page.evaluate(TIMED_CLICK, [ACCEPT, ".wb-stage-slot"]))
        lab.settle()
        lab.widget.locator(".wb-latest .wb-checking").wait_for(state="detached")
    return ours, bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="+")
    parser.add_argument("--clicks", type=int, default=30)
    parser.add_argument("--opset", type=int)
    parser.add_argument("--journal", action="store_true", help="write each decision to a journal")
    arguments = parser.parse_args()
    if CHROMIUM is None:
        parser.error("there is no Chromium on PATH")
    print(f"Graphviz: {'dot' if shutil.which('dot') else 'pygraphviz'}")
    print("| model | clicks | first | median | bare median | ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, lab_server(Path(folder)) as address, chromium() as browser:
        lab = Lab(browser, address)
        lab.run_cell(1, BARE).locator("#bare").wait_for()
        for model in arguments.models:
            ours, bare = measure(lab, model, arguments.clicks, arguments.opset, arguments.journal)
            if not ours:
                print(f"| {model.stem} | 0 | | | | |")
                continue
            median, base = statistics.median(ours), statistics.median(bare)
            times = " | ".join(f"{time:.0f} ms" for time in (ours[0], median, base))
            print(f"| {model.stem} | {len(ours)} | {times} | {median / base:.2f} |", flush=True)


if __name__ == "__main__":
    main()
