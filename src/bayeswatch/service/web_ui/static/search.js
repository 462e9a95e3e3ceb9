// The search box: matches words in the names and titles of variables.

import { $, createElement } from "./dom.js";

const [input, list] = [$("#search"), $("#matches")];
const MAX_MATCHES = 12;
const normaliseText = (text) =>
  text
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .replace(/[\s_]+/g, " ")
    .trim();

export function initialiseSearch(variables, onSelect) {
  const entries = variables.map(({ name, title }) => ({
    name,
    title,
    text: normaliseText(title === name ? name : `${title} ${name}`),
  }));
  let [matches, activeIndex] = [[], 0];

  function renderMatches(isOpen) {
    const options = matches.map(({ name, title }, index) => {
      const option = createElement(
        "li",
        { id: `match-${index}`, role: "option", ariaSelected: index === activeIndex },
        title,
      );
      option.onmousedown = (event) => {
        event.preventDefault();
        selectMatch(name);
      };
      return option;
    });
    list.replaceChildren(
      ...(matches.length ? options : [createElement("li", { className: "hint" }, "No variable has such a name.")]),
    );
    list.hidden = !isOpen;
    input.ariaExpanded = isOpen;
    input.setAttribute("aria-activedescendant", isOpen && matches.length ? `match-${activeIndex}` : "");
  }

  function selectMatch(name) {
    input.value = "";
    input.blur();
    onSelect(name);
  }

  input.oninput = input.onfocus = () => {
    const query = normaliseText(input.value);
    matches = entries.filter(({ text }) => query.split(" ").every((word) => text.includes(word)));
    if (query)
      matches.sort((a, b) => b.text.startsWith(query) - a.text.startsWith(query) || a.text.length - b.text.length);
    [matches, activeIndex] = [matches.slice(0, MAX_MATCHES), 0];
    renderMatches(true);
  };
  input.onblur = () => renderMatches(false);
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") input.blur();
    if (!matches.length || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (!step) return selectMatch(matches[activeIndex].name);
    activeIndex = (activeIndex + step + matches.length) % matches.length;
    renderMatches(true);
  };
}
