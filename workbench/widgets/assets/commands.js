// Turns clicks, fields and keys into the commands of actions.py.

const SEARCH_DELAY = 200;
const KEYS = {
  a: ["accept"], r: ["reject"], u: ["undo"], ArrowLeft: ["undo"], ArrowRight: ["redo"],
  n: ["next_site", 1], p: ["next_site", -1],
};

function bindCommands(root, send) {
  const sendFrom = (element, ...values) => send(element.dataset.do, ...JSON.parse(element.dataset.args ?? "[]"), ...values);
  let typing;

  root.addEventListener("click", (event) => {
    const [button, box, plot] = ["button[data-do]", "[data-key]", ".wb-plot"].map((kind) => event.target.closest(kind));
    if (button) sendFrom(button);
    else if (box) send("click", box.dataset.key);
    else if (plot) send("goto", stepUnder(plot, event.clientX));
    // A command may remove or disable the focused button. Refocus the widget, or key presses would go to Jupyter.
    if (event.detail && (box || plot || event.target.closest("button, .wb-viewport"))) root.focus({ preventScroll: true });
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    sendFrom(event.target, ...[...event.target.querySelectorAll("input, select")].map((field) => field.value));
  });
  root.addEventListener("change", ({ target }) => {
    if (target.dataset.do && target.type !== "search") sendFrom(target, target.type === "checkbox" ? target.checked : target.value);
  });
  root.addEventListener("input", ({ target }) => {
    if (target.type !== "search") return;
    clearTimeout(typing);
    typing = setTimeout(() => sendFrom(target, target.value), SEARCH_DELAY);
  });
  root.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter")) return;
    // Keep plain keys from Jupyter while the widget has the focus. Otherwise a mistyped X would cut the cell.
    if (event.key !== "Escape") event.stopPropagation();
    if (event.target.matches("input, select")) return;
    if (event.key === "/") root.querySelector("input[type=search]").focus();
    else if (event.key === "f") root.querySelector("[data-zoom=fit]")?.click();
    else if (!(event.key in KEYS)) return;
    else if (!event.repeat || !("busy" in root.dataset)) send(...KEYS[event.key]);
    event.preventDefault();
  });
}

function stepUnder(plot, x) {
  const { left, width } = plot.getBoundingClientRect();
  const { from, to, steps } = plot.dataset;
  return Math.round(Math.min(Math.max(((x - left) / width - from) / (to - from), 0), 1) * steps);
}
