// Panning and zooming of the graph's canvas.

import { $ } from "./dom.js";

const [viewport, canvas] = [$("#viewport"), $("#canvas")];
const MAX_SCALE = 2.5;
const MAX_FIT_SCALE = 1.5;
const MIN_READABLE_SCALE = 0.7;
const OVERVIEW_SCALE = 0.36;
const ZOOM_FACTOR = 1.3;
const DRAG_THRESHOLD_PIXELS = 4;
let [x, y, scale] = [0, 0, 1];
let isFitted = true;

function setTransform(...transform) {
  [x, y, scale] = transform;
  isFitted = false;
  canvas.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  canvas.style.setProperty("--stroke-scale", Math.max(1, 0.6 / scale));
  $("#workspace").classList.toggle("overview", scale < OVERVIEW_SCALE);
}

const computeFitScale = () =>
  Math.min(
    MAX_FIT_SCALE,
    viewport.clientWidth / (canvas.offsetWidth || 1),
    viewport.clientHeight / (canvas.offsetHeight || 1),
  );

function centreOn(pointX, pointY, nextScale) {
  setTransform(
    viewport.clientWidth / 2 - pointX * nextScale,
    viewport.clientHeight / 2 - pointY * nextScale,
    nextScale,
  );
}

export function fitToViewport() {
  centreOn(canvas.offsetWidth / 2, canvas.offsetHeight / 2, computeFitScale());
  isFitted = true;
}

export function zoomBy(factor, [pointX, pointY] = [viewport.clientWidth / 2, viewport.clientHeight / 2]) {
  const nextScale = Math.min(MAX_SCALE, Math.max(Math.min(scale, computeFitScale() / ZOOM_FACTOR), scale * factor));
  setTransform(pointX - ((pointX - x) * nextScale) / scale, pointY - ((pointY - y) * nextScale) / scale, nextScale);
}

export const zoomIn = () => zoomBy(ZOOM_FACTOR);
export const zoomOut = () => zoomBy(1 / ZOOM_FACTOR);

/** Pan and zoom to `card`, unless it is already visible at a readable scale. */
export function scrollCardIntoView(card) {
  if (isFitted) fitToViewport(); // The viewport may just have changed its size.
  const [box, viewportBox] = [card.getBoundingClientRect(), viewport.getBoundingClientRect()];
  const isVisible =
    box.left >= viewportBox.left &&
    box.right <= viewportBox.right &&
    box.top >= viewportBox.top &&
    box.bottom <= viewportBox.bottom;
  if (isVisible && scale >= MIN_READABLE_SCALE) return;
  centreOn(
    card.offsetLeft + card.offsetWidth / 2,
    card.offsetTop + card.offsetHeight / 2,
    scale < MIN_READABLE_SCALE ? 1 : scale,
  );
}

function toViewportPoint({ clientX, clientY }) {
  const viewportBox = viewport.getBoundingClientRect();
  return [clientX - viewportBox.left, clientY - viewportBox.top];
}

viewport.addEventListener(
  "wheel",
  (event) => {
    const list = event.target.closest(".belief");
    if (list && list.scrollHeight > list.clientHeight && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    zoomBy(Math.exp(-pixels / (event.ctrlKey ? 120 : 500)), toViewportPoint(event));
  },
  { passive: false },
);

// Below OVERVIEW_SCALE a click zooms in and sets no finding. Nor does the second click of a double click.
let isZoomClick = false;
canvas.addEventListener(
  "click",
  (event) => {
    const card = event.target.closest(".card");
    if (event.detail < 2) isZoomClick = event.detail === 1 && scale < OVERVIEW_SCALE;
    if (!card || !isZoomClick) return;
    event.stopPropagation();
    scrollCardIntoView(card);
  },
  { capture: true },
);

const pointers = new Map();

viewport.addEventListener("pointerdown", (event) => {
  if (event.button === 0 && !event.target.matches("input")) pointers.set(event.pointerId, toViewportPoint(event));
});

viewport.addEventListener("pointermove", (event) => {
  const [from, to] = [pointers.get(event.pointerId), toViewportPoint(event)];
  const computeDistance = (point, other) => Math.hypot(point[0] - other[0], point[1] - other[1]);
  if (!from || (!viewport.hasPointerCapture(event.pointerId) && computeDistance(from, to) < DRAG_THRESHOLD_PIXELS))
    return;
  // Capturing the pointer prevents a click on the state where the drag began.
  viewport.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, to);
  const other = [...pointers.values()].find((point) => point !== to);
  if (other) zoomBy(computeDistance(to, other) / (computeDistance(from, other) || 1), other);
  else setTransform(x + to[0] - from[0], y + to[1] - from[1], scale);
});

for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => pointers.delete(event.pointerId));
new ResizeObserver(() => isFitted && fitToViewport()).observe(viewport);
