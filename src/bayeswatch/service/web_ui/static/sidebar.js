// The sidebar: the evidence, the results for decisions and quantities, and the target's causes.

import { $, createButton, createElement, createSpan } from "./dom.js";

export function renderTargetOptions(variables) {
  const parents = new Set(variables.flatMap((variable) => variable.parents));
  const createGroup = (label, members) =>
    members.length
      ? [
          createElement(
            "optgroup",
            { label },
            ...members.map(({ name, title }) => createElement("option", { value: name }, title)),
          ),
        ]
      : [];
  const sorted = variables.toSorted((a, b) => a.title.localeCompare(b.title, undefined, { numeric: true }));
  $("#target").replaceChildren(
    createElement("option", { value: "" }, "None"),
    ...createGroup(
      "Without children",
      sorted.filter(({ name }) => !parents.has(name)),
    ),
    ...createGroup(
      "With children",
      sorted.filter(({ name }) => parents.has(name)),
    ),
  );
}

export function updateSidebar({ variables, evidence, series, conflict, results, target }, { reveal, observe }) {
  const hadFocus = $("#evidence").contains(document.activeElement);
  const findings = [...evidence].map(([name, value]) => {
    const { title } = variables.get(name);
    const retractButton = createButton("text-button", () => observe(name, undefined), "×");
    retractButton.ariaLabel = `Forget ${title}`;
    const source = series.has(name) ? ` (from ${series.get(name).file.name})` : "";
    const finding = createButton("finding", () => reveal(name), `${title}: `, createElement("b", {}, value), source);
    return createElement("li", { className: conflict.includes(name) ? "conflict" : "" }, finding, retractButton);
  });
  $("#evidence").replaceChildren(...findings);
  if (hadFocus) ($("#evidence button") ?? $("#target")).focus();
  $("#clear-evidence").hidden = $("#prior-hint").hidden = !evidence.size;
  $("#no-evidence").hidden = evidence.size > 0;
  $("#results").hidden = !results.length;
  $("#results div").replaceChildren(...results.map((sentence) => createElement("p", {}, sentence)));
  $("#target").value = target ?? "";
  $("#explanation").hidden = $("#focus-target").hidden = target === null;
  $("#no-target").hidden = target !== null;
}

export function renderCauses({ summary, causes, note }, { reveal }) {
  const maxSize = Math.max(...causes.map(({ size }) => size));
  const items = causes.map(({ variable, sentence, size }) => {
    const bar = createSpan("size");
    bar.style.width = `${(100 * size) / maxSize}%`;
    return createElement(
      "li",
      {},
      createButton("cause", () => reveal(variable), sentence, bar),
    );
  });
  $("#target-summary").textContent = summary;
  $("#causes").replaceChildren(...items, ...(note ? [createElement("li", { className: "hint" }, note)] : []));
}
