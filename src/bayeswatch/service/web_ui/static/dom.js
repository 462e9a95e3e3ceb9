// DOM helpers. Text is inserted only as text nodes, so a name is never parsed as markup.

export const $ = (selector) => document.querySelector(selector);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const createSpan = (className, ...children) => createElement("span", { className }, ...children);

export const createButton = (className, onclick, ...children) =>
  createElement("button", { type: "button", className, onclick }, ...children);

export function createSvgElement(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function setBounds(node, [x, y, width, height]) {
  Object.assign(node.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
  return node;
}

export const isTyping = (event) => event.target.matches("input:not([type=radio]), select");
