// The widget's entry point in the browser. widget.py puts the other scripts in front of this one.

const SLOTS = ["head", "status", "stage", "side"];

// A notebook's theme may differ from the system's, so tell light from dark by the notebook's text colour.
function followTheme(root, host) {
  const update = () => {
    const [red, green, blue] = getComputedStyle(host).color.match(/[\d.]+/g)?.map(Number) ?? [0, 0, 0];
    root.style.colorScheme = red + green + blue > 384 ? "dark" : "light";
  };
  const observer = new MutationObserver(update);
  observer.observe(document.body, { attributes: true });
  return { update, observer };
}

function revealChosen(slot) {
  const row = slot.querySelector(".wb-row.wb-on");
  const list = row?.closest(".wb-scroll, .wb-sites");
  const key = row?.dataset.args;
  if (!list || list.revealed === key) return;
  list.revealed = key;
  const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top - outer.height / 3;
}

function render({ model, el }) {
  const root = document.createElement("div");
  root.className = "wb-app wb-widget";
  root.tabIndex = 0;
  root.innerHTML = `<div class="wb-frame">${SLOTS.map((name) => `<div class="wb-${name}-slot"></div>`).join("")}</div>`;
  el.classList.add("wb-host");
  el.append(root);

  let awaited;
  bindViewports(root);
  bindCommands(root, (name, ...args) => {
    if (name !== "stop") root.dataset.busy = awaited = Math.random().toString(36).slice(2);
    model.send({ do: name, args, ticket: awaited });
  });

  const listeners = SLOTS.map((name) => {
    const slot = root.querySelector(`.wb-${name}-slot`);
    const update = () => {
      morph(slot, model.get(name));
      fitAll(slot, false);
      revealChosen(slot);
    };
    update();
    return [`change:${name}`, update];
  });
  listeners.push(["change:served", () => model.get("served") === awaited && delete root.dataset.busy]);
  for (const [event, listener] of listeners) model.on(event, listener);

  const theme = followTheme(root, el);
  const sizes = new ResizeObserver(() => {
    theme.update();
    fitAll(root, true);
  });
  sizes.observe(root.querySelector(".wb-stage-slot"));
  return () => {
    for (const [event, listener] of listeners) model.off(event, listener);
    theme.observer.disconnect();
    sizes.disconnect();
  };
}

export default { render };
