// Pans, zooms and fits pictures. Each picture keeps its own camera: a scale and an offset in pixels.

const LARGEST_FIT = 1.25;
const SMALLEST_LEGIBLE = 0.7;
const DRAG_THRESHOLD = 4;

const pictureOf = (viewport) => viewport.querySelector(".wb-picture");

function aim(picture, camera) {
  picture.camera = camera;
  picture.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}

// Pictures side by side get one scale, so that a node has the same size before and after.
function fit(group, entirely) {
  const sides = [...group.querySelectorAll(".wb-viewport")].map((viewport) => {
    const picture = pictureOf(viewport);
    const [width, height] = [picture.width.baseVal.value, picture.height.baseVal.value];
    return { picture, width, height, across: viewport.clientWidth, down: viewport.clientHeight };
  });
  if (!sides[0].across) return;
  let scale = Math.min(LARGEST_FIT, ...sides.flatMap((side) => [side.across / side.width, side.down / side.height]));
  if (!entirely && group.classList.contains("wb-long")) scale = Math.max(scale, SMALLEST_LEGIBLE);
  for (const { picture, width, height, across, down } of sides) {
    picture.source ??= picture.outerHTML;
    picture.moved = entirely;
    aim(picture, { scale, x: (across - width * scale) / 2, y: Math.max((down - height * scale) / 2, 0) });
  }
}

// Fits new pictures to their viewports. After a resize, it also fits those that the user has not moved.
function fitAll(root, resized) {
  for (const group of root.querySelectorAll(".wb-pictures")) {
    const pictures = [...group.querySelectorAll(".wb-picture")];
    if (pictures.some((p) => !p.camera) || (resized && !pictures.some((p) => p.moved))) fit(group, false);
  }
}

function zoom(viewport, factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const picture = pictureOf(viewport);
  const old = picture.camera;
  const scale = Math.min(Math.max(old.scale * factor, 0.05), 4);
  const ratio = scale / old.scale;
  picture.moved = true;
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
