// The panel of the selected variable: its posterior, its rule in English, its CPT, and its time series.

import { createBeliefView, createNumberInput } from "./belief.js";
import { $, createElement } from "./dom.js";

let belief = null;
let numberInput = null;

export function showVariable(variable, observe) {
  const { title, description, edges, monitor } = variable;
  belief = createBeliefView(variable, observe);
  numberInput = edges && createNumberInput(variable, observe);
  $("#variable-title").textContent = title;
  $("#variable-belief").replaceChildren(
    belief.node,
    ...(numberInput ? [createElement("label", {}, "Or give a number ", numberInput.node)] : []),
  );
  $("#description").textContent = description;
  $("#series").hidden = !monitor;
  $("#rule").textContent = $("#table").textContent = "";
  $("#variable-summary").scrollTop = $("#variable-details").scrollTop = 0;
}

export function updatePanel({ variables, selected, beliefs, priors, evidence, series }) {
  $("#variable-panel").hidden = selected === null;
  if (selected === null) return;
  const [observed, verdict] = [evidence.get(selected), series.get(selected)];
  belief.update(beliefs.get(selected), priors.get(selected), observed);
  numberInput?.update(variables.get(selected).states.includes(observed) ? undefined : observed);
  $("#series figure").hidden = !verdict;
  $("#series figcaption").textContent = verdict?.sentence ?? "";
  if (verdict) $("#series img").src = verdict.picture;
}

// Allow line breaks after underscores, so that long names do not hide the probabilities. Segments have at least
// seven characters, so that rows stay short.
const insertBreakPoints = (text) => (text.match(/.{6,}?_|.+/gs) ?? []).flatMap((part) => [part, createElement("wbr")]);

export function renderDistribution({ rule, parents, columns, rows, probabilities, note }) {
  const createHeaderCell = (text, className = "") =>
    createElement("th", { scope: "col", className }, ...insertBreakPoints(text));
  const body = rows.map((row, rowIndex) =>
    createElement(
      "tr",
      {},
      ...row.map((text, column) => {
        if (column < parents.length) return createElement("td", {}, ...insertBreakPoints(text));
        const cell = createElement("td", { className: "number" }, text);
        cell.style.setProperty("--probability", probabilities[rowIndex]?.[column - parents.length] ?? 0);
        return cell;
      }),
    ),
  );
  const head = createElement(
    "tr",
    {},
    ...parents.map((name) => createHeaderCell(name)),
    ...columns.map((name) => createHeaderCell(name, "number")),
  );
  const table = createElement("table", {}, createElement("thead", {}, head), createElement("tbody", {}, ...body));
  $("#rule").textContent = rule;
  $("#table").replaceChildren(...(rows.length ? [table] : []), createElement("p", { className: "hint" }, note));
}
