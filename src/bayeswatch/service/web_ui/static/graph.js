// The graph: a card per variable, the arcs, and keyboard navigation.

import { createBeliefView } from "./belief.js";
import { scrollCardIntoView } from "./viewport.js";
import { $, createButton, createElement, setBounds, createSvgElement, createSpan } from "./dom.js";

const canvas = $("#canvas");
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
let cards = new Map();
let arcs = [];
let tabStop = null;

export const listDrawnVariables = () => [...cards.keys()];
export const getCard = (name) => cards.get(name)?.node;
const listControls = (node) => [...node.querySelectorAll("button, input")];

export function drawDiagram(drawing, variables, { select, observe }) {
  cards = new Map();
  for (const { name, lines, box, labels } of drawing.cards) {
    const variable = variables.get(name);
    const belief = createBeliefView({ ...variable, labels }, (value) => observe(name, value));
    const title = createButton("title", () => select(name), ...lines.map((line) => createSpan("line", line)));
    title.ariaLabel = variable.title;
    const node = createElement(
      "div",
      { className: `card ${variable.kind}`, role: "group", ariaLabel: variable.title, title: variable.title },
      title,
      belief.node,
    );
    if (variable.monitor)
      node.append(Object.assign(createSpan("monitor", "series"), { title: "Drop a file of readings here" }));
    node.dataset.name = name;
    for (const control of listControls(node)) control.tabIndex = -1;
    cards.set(name, { node: setBounds(node, box), box, update: belief.update });
  }
  arcs = drawing.arcs.map(({ ends, curve: [start, ...controlPoints] }) => ({
    ends,
    node: createSvgElement("path", { d: `M ${start} C ${controlPoints.join(" ")}` }),
  }));
  const createArrowhead = (id) =>
    createSvgElement(
      "marker",
      { id, markerWidth: 8, markerHeight: 8, refY: 4, orient: "auto", markerUnits: "userSpaceOnUse" },
      createSvgElement("polygon", { points: "0,0.5 8,4 0,7.5" }),
    );
  const { width, height } = drawing;
  const arcLayer = createSvgElement(
    "svg",
    { width, height, "aria-hidden": true },
    createArrowhead("arrowhead"),
    createArrowhead("highlighted-arrowhead"),
    ...arcs.map(({ node }) => node),
  );
  canvas.replaceChildren(arcLayer, ...[...cards.values()].map(({ node }) => node));
  setBounds(canvas, [0, 0, width, height]);
  setTabStop(canvas.querySelector("button"));
}

export function updateCards({ beliefs, priors, evidence, conflict, selected, target }) {
  for (const [name, { node, update }] of cards) {
    update(beliefs.get(name), priors.get(name), evidence.get(name));
    const classes = {
      observed: evidence.has(name),
      conflict: conflict.includes(name),
      selected: name === selected,
      target: name === target,
    };
    for (const [className, isSet] of Object.entries(classes)) node.classList.toggle(className, isSet);
  }
  for (const { ends, node } of arcs) node.classList.toggle("highlighted", ends.includes(selected));
}

export function focusCard(name) {
  const card = getCard(name);
  card?.querySelector("button").focus({ preventScroll: true });
  if (card) scrollCardIntoView(card);
}

export const focusGraph = () => tabStop?.focus();

// A roving tabindex: the graph is one tab stop, since a large one has about a thousand controls.
function setTabStop(control) {
  if (tabStop) tabStop.tabIndex = -1;
  tabStop = control;
  if (control) control.tabIndex = 0;
}

function findNeighbour(name, [directionX, directionY]) {
  const getCentre = ([x, y, width, height]) => [x + width / 2, y + height / 2];
  const [x, y] = getCentre(cards.get(name).box);
  let [nearest, minDistance] = [undefined, Infinity];
  for (const [other, { box }] of cards) {
    const [deltaX, deltaY] = [getCentre(box)[0] - x, getCentre(box)[1] - y];
    const [parallel, perpendicular] = [
      deltaX * directionX + deltaY * directionY,
      Math.abs(deltaX * directionY + deltaY * directionX),
    ];
    const distance = parallel + 2 * perpendicular + (perpendicular > 2 * parallel) * 1e6;
    if (parallel > 1 && distance < minDistance) [nearest, minDistance] = [other, distance];
  }
  return nearest;
}

canvas.addEventListener("focusin", ({ target }) => {
  if (!target.matches("button, input")) return;
  setTabStop(target);
  if (target.matches("button:focus-visible")) scrollCardIntoView(target.closest(".card"));
});

canvas.addEventListener("keydown", (event) => {
  const [direction, card] = [DIRECTIONS[event.key], event.target.closest(".card")];
  if (!direction || !card || event.altKey || (direction[0] && event.target.value)) return;
  event.preventDefault();
  const cardControls = listControls(card);
  const next = direction[1] && cardControls[cardControls.indexOf(event.target) + direction[1]];
  if (next) next.focus();
  else focusCard(findNeighbour(card.dataset.name, direction));
});
