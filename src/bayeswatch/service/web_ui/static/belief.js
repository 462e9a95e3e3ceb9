// The posterior of one variable and the controls that set its finding, for its card and for the variable panel.

import { createButton, createElement, createSvgElement, createSpan } from "./dom.js";

const toCssPercent = (fraction) => `${(100 * fraction).toFixed(2)}%`;

/** Return `{ node, update }`. `observe(value)` receives a state, a number as text, or undefined to retract. */
export function createBeliefView(variable, observe) {
  const createContinuousView = variable.kind === "utility" ? createUtilitySummary : createDensityPlot;
  const { children, update } = (variable.states.length ? createStateBars : createContinuousView)(variable, observe);
  return { node: createElement("div", { className: "belief" }, ...children), update };
}

function createStateBars({ states, labels = states }, observe) {
  const rows = states.map((state, index) => {
    const [fill, priorLine, valueLabel] = [createSpan("fill"), createSpan("prior"), createSpan("number")];
    const toggleFinding = () => observe(row.ariaPressed === "true" ? undefined : state);
    const row = createButton("state", toggleFinding, fill, priorLine, createSpan("name", labels[index]), valueLabel);
    row.title = state;
    return { state, row, fill, priorLine, valueLabel };
  });
  function update(belief, prior, observed) {
    rows.forEach(({ state, row, fill, priorLine, valueLabel }, index) => {
      // A numeric finding on a discretised variable selects the bin that contains it.
      row.ariaPressed = observed !== undefined && (belief ? belief.probabilities[index] > 0.5 : observed === state);
      fill.style.width = toCssPercent(belief?.probabilities[index] ?? 0);
      valueLabel.textContent = belief?.percentages[index] ?? "";
      priorLine.hidden =
        !belief ||
        !prior ||
        observed !== undefined ||
        Math.abs(prior.probabilities[index] - belief.probabilities[index]) < 0.01;
      if (!priorLine.hidden) priorLine.style.width = toCssPercent(prior.probabilities[index]);
    });
  }
  return { children: rows.map(({ row }) => row), update };
}

function createUtilitySummary() {
  const summary = createSpan("summary");
  return { children: [summary], update: (belief) => (summary.textContent = belief?.summary ?? "") };
}

function createDensityPlot(variable, observe) {
  const [summary, area] = [createSpan("summary"), createSvgElement("polygon")];
  const density = createSvgElement(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
    area,
  );
  const [numberInput, axisLabels] = [createNumberInput(variable, observe), createSpan("axis-labels")];
  function update(belief, _, observed) {
    const heights = belief?.curve ?? [];
    summary.textContent = belief?.summary ?? "";
    area.setAttribute(
      "points",
      `0,1 ${heights.map((height, index) => `${index / (heights.length - 1)},${1 - height}`).join(" ")} 1,1`,
    );
    axisLabels.replaceChildren(...(belief?.range_labels ?? []).map((label) => createSpan("", label)));
    numberInput.update(observed);
  }
  return {
    children: [density, axisLabels, createElement("div", { className: "value" }, summary, numberInput.node)],
    update,
  };
}

export function createNumberInput({ title }, observe) {
  const node = createElement("input", {
    inputMode: "decimal",
    placeholder: "observe",
    ariaLabel: `Observed value of ${title}`,
  });
  let isEditing = false;
  node.oninput = () => (isEditing = true);
  node.onblur = () => (isEditing = false);
  node.onchange = () => {
    isEditing = false;
    observe(node.value.trim() || undefined);
  };
  return { node, update: (observed) => isEditing || (node.value = observed ?? "") };
}
