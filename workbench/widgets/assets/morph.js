// Updates part of the page in place. Replacing it would lose the focus, the scroll position and any click in progress.

function morph(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  morphChildren(element, template.content);
}

function morphChildren(element, wanted) {
  const fresh = [...wanted.childNodes];
  fresh.forEach((next, index) => {
    const old = element.childNodes[index];
    if (next.classList?.contains("wb-picture")) next.source = next.outerHTML;
    if (!old) element.append(next);
    else if (!isSameThing(old, next)) old.replaceWith(next);
    else if (old.nodeType === Node.TEXT_NODE) old.data = next.data;
    else if (!next.source) morphElement(old, next);
  });
  while (element.childNodes.length > fresh.length) element.lastChild.remove();
}

// A picture is kept, with its pan and zoom, exactly when it has not changed.
function isSameThing(old, next) {
  return old.nodeName === next.nodeName && old.dataset?.id === next.dataset?.id && old.source === next.source;
}

function morphElement(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const { value, checked } = next;
  morphChildren(old, next);
  // Text fields keep what the user typed. Other fields that send a command show the state in Python.
  if (old.type === "checkbox") old.checked = checked;
  else if (old.dataset.do && ["range", "select-one"].includes(old.type)) old.value = value;
}
