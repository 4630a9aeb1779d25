// The widget's entry point in the browser. widget.py puts the other scripts in front of this one.

const SLOTS = ["head", "status", "task", "stage", "side"];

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
  const row = slot.querySelector(".wb-row.wb-on, .wb-code mark");
  const list = row?.closest(".wb-scroll, .wb-sites");
  const key = row?.dataset.args ?? row?.textContent;
  if (!list || list.revealed === key) return;
  list.revealed = key;
  reveal(row, row.matches("mark"));
}

function render({ model, el }) {
  const root = document.createElement("div");
  root.className = "wb-app wb-widget";
  root.tabIndex = 0;
  root.drafts = new Map();
  const still = CSS.escape(model.get("still_id"));
  root.innerHTML = `<style>.${still}, .jp-OutputArea-child:has(> * > .${still}) { display: none !important }</style>
    <div class="wb-connection" role="status" hidden></div>
    <div class="wb-frame">${SLOTS.map((name) => `<div class="wb-${name}-slot"></div>`).join("")}</div>`;
  el.classList.add("wb-host");
  el.append(root);

  const connection = watchConnection(model, (text, isFinal) => {
    const banner = root.querySelector(".wb-connection");
    if (banner.textContent === text) return;
    [banner.textContent, banner.hidden] = [text, !text];
    root.toggleAttribute("data-silent", Boolean(text));
    root.toggleAttribute("data-disconnected", isFinal);
    if (!isFinal) return;
    delete root.dataset.busy;
    keepingFocus(root, () => {
      for (const control of root.querySelectorAll("button:not([data-zoom]), input, select")) control.disabled = true;
    });
  });
  connection.ping();
  const waiting = setInterval(() => "busy" in root.dataset && connection.ping(), PATIENCE);

  let awaited;
  bindViewports(root);
  bindCommands(root, (name, ...args) => {
    // While a task runs, nothing but Stop is taken.
    const running = root.querySelector(".wb-running");
    if ("disconnected" in root.dataset || Boolean(running) !== (name === "stop")) return;
    // Measured before anything is changed, which would make the browser lay the page out again first.
    const room = parseInt(getComputedStyle(frame).gridTemplateColumns);
    if (running) running.lastChild.textContent = "Stopping…";
    else root.dataset.busy = awaited = Math.random().toString(36).slice(2);
    model.send({ do: name, args, ticket: awaited, shown: model.get("shown"), room });
  });

  const frame = root.querySelector(".wb-frame");
  const drawn = {};
  const messages = () => [".wb-prompt", ":scope > * > .wb-error"].map((selector) => frame.querySelector(selector));
  // One message may change several slots. All are changed before any is measured, so that the page is laid out once.
  const update = () => {
    const changed = SLOTS.filter((name) => drawn[name] !== model.get(name));
    if (!changed.length) return;
    const slotOf = (name) => frame.querySelector(`.wb-${name}-slot`);
    const [asked, refused] = messages();
    keepingFocus(root, () => changed.forEach((name) => morph(slotOf(name), (drawn[name] = model.get(name)))));
    // In CSS, :has() could tell these, but it makes the browser restyle the whole widget after every change.
    for (const state of ["running", "wide"]) frame.toggleAttribute(`data-${state}`, Boolean(frame.querySelector(`.wb-${state}`)));
    restoreDrafts(root);
    const [asking, refusing] = messages();
    // A second Enter, meant for the button before, must not answer the question. Tab leads to the answers.
    if (asking && asking !== asked && root.contains(document.activeElement)) asking.focus({ preventScroll: true });
    // The notebook may be scrolled so that only the lower part of the widget is on screen.
    const news = (asking !== asked && asking) || (refusing !== refused && refusing);
    if (news && root.contains(document.activeElement)) news.scrollIntoView({ block: "nearest" });
    for (const slot of changed.map(slotOf)) {
      fitAll(slot);
      revealChosen(slot);
    }
  };
  update();
  const listeners = SLOTS.map((name) => [`change:${name}`, update]);
  listeners.push(["change:served", () => model.get("served") === awaited && delete root.dataset.busy]);
  for (const [event, listener] of listeners) model.on(event, listener);

  const theme = followTheme(root, el);
  const sizes = new ResizeObserver(() => {
    theme.update();
    fitAll(root);
  });
  sizes.observe(root.querySelector(".wb-stage-slot"));
  return () => {
    for (const [event, listener] of listeners) model.off(event, listener);
    clearInterval(waiting);
    connection.stop();
    theme.observer.disconnect();
    sizes.disconnect();
  };
}

function initialize({ model }) {
  model.on("msg:custom", (message) => message.still && updateStills(model, message.still));
}

export default { initialize, render };
