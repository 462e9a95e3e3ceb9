// The state of the open network, and the user's actions on it.

import * as api from "./api.js";
import * as viewport from "./viewport.js";
import { $ } from "./dom.js";
import * as graph from "./graph.js";
import { initialiseSearch } from "./search.js";
import * as sidebar from "./sidebar.js";
import * as variablePanel from "./variable-panel.js";

const MAX_FOCUS_VARIABLES = 24;
const indexByName = (items) => new Map(items.map((item) => [item.name, item]));

export class Session {
  variables = new Map();
  beliefs = new Map();
  priors = new Map();
  evidence = new Map();
  series = new Map();
  conflict = [];
  results = [];
  selected = null;
  target = null;
  focus = null;
  steps = 3;
  // The requested findings. They become `evidence` and `series` once the server has accepted them.
  #pending = { evidence: new Map(), series: new Map() };
  #lastFile = null;

  /** `runAction` runs an action and displays its error, if any. */
  constructor(id, runAction) {
    this.id = id;
    this.actions = {
      select: (name) => runAction(() => this.selectVariable(name)),
      reveal: (name) => runAction(() => this.revealVariable(name)),
      jumpTo: (name) => runAction(() => this.jumpToVariable(name)),
      observe: (name, value) => runAction(() => this.setFinding(name, value)),
    };
  }

  async loadOutline(steps = this.steps) {
    const outline = await api.fetchView(this.id, "outline", { steps }, api.supersedeRequest("outline"));
    this.steps = steps;
    this.variables = indexByName(outline.variables);
    for (const findings of [this.evidence, this.series, ...Object.values(this.#pending)]) {
      for (const name of findings.keys()) if (!this.variables.has(name)) findings.delete(name);
    }
    for (const field of ["selected", "target", "focus"]) if (!this.variables.has(this[field])) this[field] = null;
    this.priors.clear();
    $("#size").textContent = outline.size;
    graph.drawDiagram({ cards: [], arcs: [], width: 0, height: 0 }, this.variables, this.actions);
    initialiseSearch(outline.variables, this.actions.jumpTo);
    sidebar.renderTargetOptions(outline.variables);
    this.#render();
    return outline;
  }

  async drawGraph(focus = this.focus) {
    const depth = focus !== null && $("#depth").value ? Number($("#depth").value) : null;
    const drawing = await this.#fetchView("drawing", { focus, depth });
    this.focus = focus;
    graph.drawDiagram(drawing, this.variables, this.actions);
    this.#render();
    viewport.fitToViewport();
    await this.#loadBeliefs();
  }

  /** Draw `name` with as many levels of ancestors as fit MAX_FOCUS_VARIABLES, and at least its parents. */
  focusOnAncestors(name) {
    const ancestors = new Set([name]);
    const sizes = [1, 2, 3].map(() => this.#addParents(ancestors));
    while (ancestors.size < this.#addParents(ancestors));
    $("#depth").value =
      ancestors.size <= MAX_FOCUS_VARIABLES
        ? ""
        : Math.max(1, sizes.filter((size) => size <= MAX_FOCUS_VARIABLES).length);
    return this.drawGraph(name);
  }

  async selectVariable(name) {
    this.selected = name;
    if (name !== null)
      variablePanel.showVariable(this.variables.get(name), (value) => this.actions.observe(name, value));
    this.#render();
    if (name === null) return;
    if (graph.getCard(name)) viewport.scrollCardIntoView(graph.getCard(name));
    await Promise.all([
      this.#fetchView("variable", { name }).then(variablePanel.renderDistribution),
      this.beliefs.has(name) || this.#loadBeliefs(),
    ]);
  }

  async revealVariable(name) {
    const selection = this.selectVariable(name);
    if (graph.getCard(name)) graph.focusCard(name);
    else $("#variable-title").focus();
    await selection;
  }

  async jumpToVariable(name) {
    if (graph.getCard(name)) return this.revealVariable(name);
    await Promise.all([this.focusOnAncestors(name), this.revealVariable(name)]);
    graph.focusCard(name);
  }

  setFinding(name, value, verdict) {
    for (const [findings, entry] of [
      [this.#pending.evidence, value],
      [this.#pending.series, verdict],
    ]) {
      if (entry === undefined) findings.delete(name);
      else findings.set(name, entry);
    }
    return this.#loadBeliefs();
  }

  clearEvidence() {
    this.#pending = { evidence: new Map(), series: new Map() };
    return this.#loadBeliefs();
  }

  /** Run the monitor of variable `name` on `file`. Its verdict replaces any finding on that variable. */
  async uploadSeries(name, file) {
    if (!this.variables.get(name)?.monitor) {
      const monitored = [...this.variables.values()].filter(({ monitor }) => monitor).map(({ title }) => title);
      const hint = monitored.length
        ? `Drop the readings on one that has: ${monitored.join(", ")}.`
        : "This network has none.";
      throw new api.UserError(`A series needs a variable with a monitor. ${hint}`);
    }
    this.#lastFile = { name, file };
    if (this.selected !== name) await this.selectVariable(name);
    const options = [...new FormData($("#csv-options"))].filter(([, value]) => value);
    const parameters = [["name", name], ["file", file.name], ["steps", this.steps], ...options];
    const verdict = await api.detectAnomalies(this.id, file, parameters, api.supersedeRequest(`series of ${name}`));
    await this.setFinding(name, verdict.state ?? undefined, { ...verdict, file });
  }

  async reloadSeries() {
    const file = this.#lastFile?.name === this.selected ? this.#lastFile.file : this.series.get(this.selected)?.file;
    if (file) await this.uploadSeries(this.selected, file);
  }

  async setTarget(target) {
    this.target = target;
    sidebar.renderCauses({ summary: "", causes: [] }, this.actions);
    this.#render();
    await this.loadCauses();
  }

  async loadCauses() {
    if (this.target === null) return;
    const raising = $("#direction input:checked").value === "raise";
    try {
      const request = { target: this.target, raising, evidence: Object.fromEntries(this.evidence) };
      sidebar.renderCauses(await this.#fetchView("causes", request), this.actions);
    } catch (error) {
      if (!(error instanceof api.UserError)) throw error;
      sidebar.renderCauses({ summary: "", causes: [], note: error.message }, this.actions);
    }
  }

  async #loadBeliefs() {
    const [evidence, series] = [new Map(this.#pending.evidence), new Map(this.#pending.series)];
    const names = [...new Set([...graph.listDrawnVariables(), this.selected])].filter((name) => name !== null);
    $("#workspace").classList.add("stale");
    try {
      const { beliefs, results } = await this.#fetchView("beliefs", { names, evidence: Object.fromEntries(evidence) });
      Object.assign(this, { evidence, series, results, beliefs: indexByName(beliefs), conflict: [] });
    } catch (error) {
      if (!(error instanceof api.UserError)) throw error;
      this.#pending = { evidence: new Map(this.evidence), series: new Map(this.series) };
      this.conflict = error.conflict;
      if (error.conflict.length) error.message += " The evidence stays as it was.";
      this.#renderResponse();
      throw error;
    }
    this.#renderResponse();
    await Promise.all([this.loadCauses(), this.#loadPriors(names)]);
  }

  async #loadPriors(names) {
    const missing = names.filter((name) => !this.priors.has(name));
    if (!missing.length) return;
    const { beliefs } = this.evidence.size
      ? await this.#fetchView("beliefs", { names: missing }, "priors")
      : { beliefs: this.beliefs.values() };
    for (const belief of beliefs) this.priors.set(belief.name, belief);
    this.#render();
  }

  #addParents(names) {
    for (const name of [...names]) for (const parent of this.variables.get(name).parents) names.add(parent);
    return names.size;
  }

  #fetchView(view, request, kind = view) {
    return api.fetchView(this.id, view, { steps: this.steps, ...request }, api.supersedeRequest(kind));
  }

  #renderResponse() {
    $("#workspace").classList.remove("stale");
    this.#render();
  }

  #render() {
    $("#focus").hidden = this.focus === null;
    $("#focus b").textContent = this.variables.get(this.focus)?.title ?? "";
    graph.updateCards(this);
    sidebar.updateSidebar(this, this.actions);
    variablePanel.updatePanel(this);
  }
}
