// The entry point: loads the network named in the URL's fragment, and binds the controls to it.

import * as api from "./api.js";
import * as viewport from "./viewport.js";
import { $, isTyping } from "./dom.js";
import { getCard, focusGraph, focusCard } from "./graph.js";
import { Session } from "./session.js";

const SERIES_EXTENSIONS = ["csv", "tsv", "txt", "tab", "dat", "parquet", "pq", "xlsx", "xls"];
let session = null;
let pendingActionCount = 0;

async function runAction(action) {
  $("#error-banner").hidden = true;
  document.body.ariaBusy = ++pendingActionCount > 0;
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    $("#error-banner").hidden = false;
    $("#error-banner p").textContent = error.message;
    if (!(error instanceof api.UserError)) throw error;
  } finally {
    document.body.ariaBusy = --pendingActionCount > 0;
  }
}

function showWorkspace(isVisible) {
  $("#welcome").hidden = isVisible;
  $("#workspace").hidden = $("#search-box").hidden = $("#network-heading").hidden = !isVisible;
}

async function loadFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const [id, name] = [parameters.get("network"), parameters.get("name")];
  api.abortAllRequests();
  session = null;
  $("#remove-network").hidden = !(id && sessionStorage.getItem(`stored ${id}`));
  document.title = name ? `${name} · bayeswatch` : "bayeswatch";
  showWorkspace(false);
  if (!id) return;
  $("#welcome").hidden = true;
  const nextSession = new Session(id, runAction);
  const { description, dynamic } = await nextSession.loadOutline().catch((error) => {
    if (error instanceof api.UserError) showWorkspace(false);
    throw error;
  });
  session = nextSession;
  $("#name").textContent = name ? `${name} · ` : "";
  $("#network-description").hidden = !description;
  $("#network-description p").textContent = description;
  $("#step-control").hidden = !dynamic;
  $("#steps").value = session.steps;
  showWorkspace(true);
  await session.drawGraph();
}

async function openFile(file) {
  const { id } = await api.storeNetwork(file);
  sessionStorage.setItem(`stored ${id}`, "yes");
  location.hash = new URLSearchParams({ network: id, name: file.name });
}

function handleDrop(file, { target }) {
  const card = target.closest(".card");
  if (
    !session ||
    !(
      card?.querySelector(".monitor") ||
      target.closest("#series") ||
      SERIES_EXTENSIONS.includes(api.getExtension(file))
    )
  ) {
    return openFile(file);
  }
  const monitored = [...session.variables.values()].filter(({ monitor }) => monitor);
  return session.uploadSeries(
    card?.dataset.name ?? (monitored.length === 1 ? monitored[0].name : session.selected),
    file,
  );
}

function takeSelectedFile(input) {
  const [file] = input.files;
  input.value = ""; // Otherwise selecting the same file again would fire no change event.
  return file;
}

async function closeVariablePanel() {
  const name = session.selected;
  await session.selectVariable(null);
  focusCard(name);
}

// Close the variable panel first, since it takes half of the graph's height.
async function focusOnAncestors(name) {
  await session.selectVariable(null);
  await session.focusOnAncestors(name);
  if (document.activeElement === document.body) getCard(name)?.querySelector("button").focus({ preventScroll: true });
}

async function changeSteps({ target }) {
  if (!target.reportValidity() || !target.value) return;
  await session.loadOutline(Number(target.value));
  await session.drawGraph();
}

const HANDLERS = {
  click: {
    "#open-file": () => $("#network-file").click(),
    "#choose-series": () => $("#series-file").click(),
    "#remove-network": () => api.removeNetwork(session.id).then(() => (location.hash = "")),
    "#error-banner button": () => {},
    "#zoom-in": viewport.zoomIn,
    "#zoom-out": viewport.zoomOut,
    "#fit": viewport.fitToViewport,
    "#unfocus": () => session.drawGraph(null),
    "#focus-target": () => focusOnAncestors(session.target),
    "#focus-variable": () => focusOnAncestors(session.selected),
    "#set-target": () => session.setTarget(session.selected),
    "#close-panel": closeVariablePanel,
    "#clear-evidence": () => session.clearEvidence(),
  },
  change: {
    "#network-file": ({ target }) => target.files.length && openFile(takeSelectedFile(target)),
    "#series-file": ({ target }) =>
      target.files.length && session.uploadSeries(session.selected, takeSelectedFile(target)),
    "#target": ({ target }) => session.setTarget(target.value || null),
    "#direction": () => session.loadCauses(),
    "#depth": () => session.drawGraph(),
    "#steps": changeSteps,
  },
  submit: {
    "#id-form": ({ target }) =>
      (location.hash = new URLSearchParams({ network: target.elements.network.value.trim() })),
    "#csv-options": () => session.reloadSeries(),
  },
};

const KEY_BINDINGS = {
  "/": () => $("#search").focus(),
  "+": viewport.zoomIn,
  "=": viewport.zoomIn,
  "-": viewport.zoomOut,
  0: viewport.fitToViewport,
  t: ({ target }) => session.setTarget(target.closest(".card")?.dataset.name ?? session.selected ?? session.target),
  Escape: () => session.selected === null || closeVariablePanel(),
};

for (const [type, handlers] of Object.entries(HANDLERS)) {
  for (const [selector, handle] of Object.entries(handlers)) {
    $(selector).addEventListener(type, (event) => {
      if (type === "submit") event.preventDefault();
      runAction(() => handle(event));
    });
  }
}

addEventListener("keydown", (event) => {
  const action =
    event.key?.startsWith("Arrow") && event.target === document.body ? focusGraph : KEY_BINDINGS[event.key];
  if (!session || !action || isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  runAction(() => action(event));
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (file) runAction(() => handleDrop(file, event));
});
addEventListener("hashchange", () => runAction(loadFromUrl));
runAction(loadFromUrl);
