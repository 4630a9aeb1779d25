// Turns clicks, fields and keys into the commands of actions.py.

const SEARCH_DELAY = 200;
const KEYS = {
  a: ["accept"], r: ["reject"], u: ["undo"], arrowleft: ["undo"], arrowright: ["redo"],
  n: ["next_site", 1], p: ["next_site", -1], b: ["back"], s: ["widen"],
};
// The commands for which a double click means twice. For all others it means once.
const REPEATABLE = new Set(["accept", "reject", "undo", "redo", "back", "choose_site", "next_site"]);

function bindCommands(root, send) {
  const sendFrom = (element, ...values) => send(element.dataset.do, ...JSON.parse(element.dataset.args ?? "[]"), ...values);
  let typing, firstClicked;

  // The second click of a double click may land on whatever the first one has put there.
  root.addEventListener("click", (event) => {
    const name = event.target.closest("button[data-do]")?.dataset.do;
    if (event.detail <= 1) firstClicked = name;
    else if (!(name === firstClicked && REPEATABLE.has(name)) && event.target.closest("button, [data-key], .wb-plot") && !event.target.dataset.zoom) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  }, true);
  root.addEventListener("click", (event) => {
    const [button, box, plot] = ["button[data-do]", "[data-key]", ".wb-plot"].map((kind) => event.target.closest(kind));
    if (button) sendFrom(button);
    else if (box) send("click", box.dataset.key);
    else if (plot) send("goto", stepUnder(plot, event.clientX));
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    sendFrom(event.target, ...[...event.target.querySelectorAll("input, select")].map((field) => field.value));
  });
  root.addEventListener("change", ({ target }) => {
    if (target.dataset.do && target.type !== "search") sendFrom(target, target.type === "checkbox" ? target.checked : target.value);
  });
  root.addEventListener("input", ({ target }) => {
    if (target.type === "text") root.drafts.set(target.ariaLabel, target.value);
    if (target.type !== "search") return;
    clearTimeout(typing);
    typing = setTimeout(() => sendFrom(target, target.value), SEARCH_DELAY);
  });
  // After a click on a tab the arrows belong to the tabs, but elsewhere Enter must not repeat what the mouse did.
  root.addEventListener("mouseup", ({ target }) => {
    if (target.closest("button:not([role=tab]), .wb-viewport, .wb-plot")) root.focus({ preventScroll: true });
  });

  root.addEventListener("keydown", (event) => {
    const { target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && event.key === "Enter")) return;
    const key = event.key.toLowerCase();
    const escape = key === "escape" && root.querySelector("[data-do=stop], [data-cancel]");
    // Keep plain keys from Jupyter while the widget has the focus. Otherwise a mistyped X would cut the cell.
    if (key !== "escape" || escape) event.stopPropagation();
    if (escape) sendFrom(escape);
    else if (target.type === "search" && key === "enter") {
      clearTimeout(typing);
      sendFrom(target, target.value);
    } else if (target.type === "search" && key === "arrowdown") root.querySelector(".wb-side-slot .wb-scroll :is(button, input)")?.focus();
    else if (target.matches("input:not([type=checkbox]), select")) return;
    else if (target.role === "tab" && moveAlongTabs(target, key));
    else if (target.matches("button.wb-row") && moveAlongRows(target, key));
    else if (target.dataset.key && key === "enter") send("click", target.dataset.key);
    else if (key === "/") {
      const field = root.querySelector("input[type=search]");
      field.focus();
      field.select();
    } else if (key === "f") root.querySelector("[data-zoom=fit]")?.click();
    else if (!(key in KEYS)) return;
    else if (!event.repeat || !("busy" in root.dataset)) send(...KEYS[key]);
    event.preventDefault();
  });
}

function moveAlongTabs(tab, key) {
  const tabs = [...tab.parentElement.children];
  const index = { arrowleft: tabs.indexOf(tab) - 1, arrowright: tabs.indexOf(tab) + 1, home: 0, end: -1 }[key];
  if (index === undefined) return false;
  const next = tabs.at(index % tabs.length);
  next.focus();
  next.click();
  return true;
}

function moveAlongRows(row, key) {
  const rows = [...row.parentElement.querySelectorAll("button.wb-row")];
  const way = { arrowup: -1, arrowdown: 1 }[key];
  if (way) rows[rows.indexOf(row) + way]?.focus();
  return Boolean(way);
}

// A file name that was typed comes back with its field.
function restoreDrafts(root) {
  for (const field of root.querySelectorAll("input[type=text]")) {
    const draft = root.drafts.get(field.ariaLabel);
    if (draft !== undefined && field.value !== draft) field.value = draft;
  }
}

function stepUnder(plot, x) {
  const { left, width } = plot.getBoundingClientRect();
  const { from, to, steps } = plot.dataset;
  return Math.round(Math.min(Math.max(((x - left) / width - from) / (to - from), 0), 1) * steps);
}
