// Updates part of the page in place. Replacing it would lose the focus, the scroll position and any click in progress.

function morph(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morphChildren(element, template.content);
}

// An element with a data-id is the same element wherever it moves to. The others are matched in order.
// A button is never reused for another command, so that a key press cannot land on what has taken its place.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const { id, do: command } = node.dataset;
  return JSON.stringify([node.nodeName, id, command, node.source]);
}

function morphChildren(element, wanted) {
  const spare = new Map();
  for (const old of element.childNodes) {
    const key = identity(old);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key).push(old);
  }
  const children = [...wanted.childNodes].map((next) => {
    // A picture is kept, with its pan and zoom, exactly when it has not changed.
    if (next.classList?.contains("wb-picture")) next.source = next.outerHTML;
    const old = spare.get(identity(next))?.shift();
    if (!old) return next;
    if (old.nodeType !== Node.ELEMENT_NODE) old.data = next.data;
    else if (!next.source) morphElement(old, next);
    return old;
  });
  for (const unused of spare.values()) for (const old of unused) old.remove();
  children.forEach((child, index) => {
    if (element.childNodes[index] !== child) element.insertBefore(child, element.childNodes[index] ?? null);
  });
}

function morphElement(old, next) {
  if (old.nodeName === "DETAILS") next.open = old.open;
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name) && !(name === "style" && old.matches(".wb-viewport"))) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const { value, checked } = next;
  morphChildren(old, next);
  // Text fields keep what the user typed. Other fields that send a command show the state in Python.
  if (old.type === "checkbox") old.checked = checked;
  else if (old.dataset.do && ["range", "select-one"].includes(old.type)) old.value = value;
}

// Runs an update, and keeps the focus on its element, or at least in the widget. Keys would otherwise go to Jupyter.
function keepingFocus(root, update) {
  const focused = root.contains(document.activeElement) ? document.activeElement : null;
  update();
  if (!focused) return;
  const heir = focused.isConnected && !focused.disabled ? focused : root;
  if (document.activeElement === heir) return;
  heir.focus({ preventScroll: true });
  if (heir !== root) reveal(heir);
}

function reveal(element, always) {
  const list = element.closest(".wb-scroll, .wb-sites");
  if (!list) return;
  const [inner, outer] = [element.getBoundingClientRect(), list.getBoundingClientRect()];
  if (always || inner.top < outer.top || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top - outer.height / 3;
}
