// Pans, zooms and fits pictures. Each picture keeps its own camera: a scale and an offset in pixels.

const LARGEST_FIT = 1.25;
// The smallest text in a picture has 10 px, and stays readable down to this scale.
const SMALLEST_LEGIBLE = 0.9;
const DRAG_THRESHOLD = 4;
const MARGIN = 16;

const pictureOf = (viewport) => viewport.querySelector(".wb-picture");

function aim(picture, camera) {
  picture.camera = camera;
  picture.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}

const sizeOf = (picture) => [picture.width.baseVal.value, picture.height.baseVal.value];

// Returns the rectangle around some boxes, in the coordinates of their picture, or null if there are none.
function extentOf(picture, boxes) {
  if (!boxes.length) return null;
  const whole = picture.getBoundingClientRect();
  const scale = whole.width / sizeOf(picture)[0];
  const all = (side) => [...boxes].map((box) => box.getBoundingClientRect()[side]);
  const [left, top] = [Math.min(...all("left")), Math.min(...all("top"))];
  const [width, height] = [Math.max(...all("right")) - left, Math.max(...all("bottom")) - top];
  return { x: (left - whole.left) / scale, y: (top - whole.top) / scale, width: width / scale, height: height / scale };
}

function centre(viewport, { x, y, width, height }, scale) {
  const camera = { scale, x: viewport.clientWidth / 2 - (x + width / 2) * scale, y: viewport.clientHeight / 2 - (y + height / 2) * scale };
  aim(pictureOf(viewport), camera);
}

// Returns the offset along one axis: a picture that fits is centred, and a larger one shows the start of what matters.
function offset(room, length, start, span) {
  if (length <= room) return (room - length) / 2;
  const wanted = span <= room ? room / 2 - start - span / 2 : MARGIN - start;
  return Math.max(Math.min(wanted, 0), room - length);
}

// Pictures side by side get one scale, so that a node has the same size before and after, and room by their widths.
// Unless `entirely` is set, a picture is not made too small to read, and the user drags it to see the rest.
function fit(group, entirely) {
  const viewports = [...group.querySelectorAll(".wb-viewport")];
  if (!group.clientWidth) return;
  for (const viewport of viewports) viewport.style.flexGrow = Math.min(sizeOf(pictureOf(viewport))[0], 600);
  const scales = viewports.flatMap((viewport) => {
    const [width, height] = sizeOf(pictureOf(viewport));
    return [viewport.clientWidth / width, viewport.clientHeight / height];
  });
  const scale = Math.max(Math.min(LARGEST_FIT, ...scales), entirely ? 0 : SMALLEST_LEGIBLE);
  for (const viewport of viewports) {
    const picture = pictureOf(viewport);
    const [width, height] = sizeOf(picture);
    const [across, down] = [viewport.clientWidth, viewport.clientHeight];
    const isCut = width * scale > across + 2 * MARGIN || height * scale > down + 2 * MARGIN;
    const chosen = !entirely && group.classList.contains("wb-graph") && extentOf(picture, picture.querySelectorAll(".wb-chosen"));
    const marked = isCut && ["chosen", "blocked", "removed", "added", "matched", "changed"].map((mark) => picture.querySelectorAll(`.wb-${mark}`)).find((boxes) => boxes.length);
    const top = isCut && !marked && [...picture.querySelectorAll(".wb-box")].sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top);
    const part = extentOf(picture, marked || (top || []).slice(0, 3)) ?? { x: 0, y: 0, width, height };
    // Marking another box draws the picture anew, which must not undo the user's zoom.
    const zoomed = chosen && viewport.zoomed?.size === `${width} ${height}` && viewport.zoomed.scale;
    const head = isCut && viewport.querySelector(".wb-corner") ? MARGIN : 0;
    picture.source ??= picture.outerHTML;
    picture.moved = entirely;
    picture.toggleAttribute("data-cut", isCut);
    // A picture of the same boxes, with other counts on them, stays where the user has put it.
    const subject = [...picture.querySelectorAll(".wb-box")].map((box) => `${box.dataset.key} ${box.getAttribute("class")}`).join();
    const before = viewport.shown;
    [picture.subject, viewport.shown] = [subject, picture];
    if (!entirely && before?.moved && before.subject === subject) {
      picture.moved = true;
      aim(picture, before.camera);
    } else if (chosen) centre(viewport, chosen, zoomed || scale);
    else {
      // A pattern is on the left, and stays in sight as far as the marked boxes allow.
      const start = picture.querySelector(".wb-caption") ? Math.max(Math.min(part.x, part.x + part.width - (across - 2 * MARGIN) / scale), 0) : part.x;
      const x = offset(across, width * scale, start * scale, (part.x + part.width - start) * scale);
      aim(picture, { scale, x, y: head + offset(down - head, height * scale, part.y * scale, part.height * scale) });
    }
    if (group.classList.contains("wb-graph")) for (const box of picture.querySelectorAll(".wb-box")) box.tabIndex = 0;
  }
}

// Fits new pictures to their viewports, and also those whose room has changed, unless the user has moved them.
function fitAll(root) {
  for (const group of root.querySelectorAll(".wb-pictures")) {
    const pictures = [...group.querySelectorAll(".wb-picture")];
    const room = `${group.clientWidth} ${group.clientHeight}`;
    if (pictures.some((p) => !p.camera) || (room !== group.room && !pictures.some((p) => p.moved))) fit(group, false);
    group.room = room;
  }
}

function zoom(viewport, factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const picture = pictureOf(viewport);
  const old = picture.camera;
  const scale = Math.min(Math.max(old.scale * factor, 0.05), 4);
  const ratio = scale / old.scale;
  picture.moved = true;
  viewport.zoomed = { scale, size: sizeOf(picture).join(" ") };
  aim(picture, { scale, x: x - (x - old.x) * ratio, y: y - (y - old.y) * ratio });
}

function drag(viewport, down) {
  const picture = pictureOf(viewport);
  const start = picture.camera;
  const ended = new AbortController();
  const move = (event) => {
    const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
    if (!viewport.hasPointerCapture(down.pointerId) && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
    // With the pointer captured, the click that ends the drag lands on no box.
    viewport.setPointerCapture(down.pointerId);
    picture.moved = true;
    aim(picture, { ...start, x: start.x + dx, y: start.y + dy });
  };
  addEventListener("pointermove", move, { signal: ended.signal });
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => ended.abort(), { signal: ended.signal });
}

function bindViewports(root) {
  root.addEventListener("pointerdown", (event) => {
    const viewport = event.target.closest(".wb-viewport");
    if (viewport && event.button === 0 && !event.target.closest("button")) drag(viewport, event);
  });
  root.addEventListener("focusin", ({ target }) => {
    const viewport = target.matches(".wb-box:focus-visible") && target.closest(".wb-viewport");
    if (viewport) centre(viewport, extentOf(pictureOf(viewport), [target]), pictureOf(viewport).camera.scale);
  });
  // The wheel alone scrolls the notebook. A pinch arrives as the wheel with Ctrl.
  root.addEventListener("wheel", (event) => {
    const viewport = event.target.closest(".wb-viewport");
    if (!viewport || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    const { left, top } = viewport.getBoundingClientRect();
    zoom(viewport, Math.exp(-Math.max(-30, Math.min(event.deltaY, 30)) / 150), event.clientX - left, event.clientY - top);
  }, { passive: false });
  root.addEventListener("click", (event) => {
    const way = event.target.dataset.zoom;
    if (way === "fit") fit(event.target.closest(".wb-pictures"), true);
    else if (way) zoom(event.target.closest(".wb-viewport"), way === "in" ? 1.3 : 1 / 1.3);
  });
}
