// The HTTP client for the server that served the page.

import { $ } from "./dom.js";

/** An error whose message is shown to the user. `conflict` lists the variables whose findings are inconsistent. */
export class UserError extends Error {
  constructor(message, conflict = []) {
    super(message);
    this.conflict = conflict;
  }
}

let tokenPrompt = null;

function promptForToken() {
  const dialog = $("#token-dialog");
  tokenPrompt ??= new Promise((resolve, reject) => {
    dialog.returnValue = "";
    dialog.onclose = () => {
      tokenPrompt = null;
      if (dialog.returnValue !== "submitted")
        return reject(new UserError("This server answers only with its access token."));
      sessionStorage.setItem("token", dialog.querySelector("input").value.trim());
      dialog.querySelector("form").reset();
      resolve();
    };
    dialog.showModal();
  });
  return tokenPrompt;
}

async function sendRequest(path, { type, ...request }) {
  const token = sessionStorage.getItem("token");
  const headers = {
    ...(type && { "Content-Type": type }),
    ...(token && { Authorization: `Bearer ${encodeHeaderValue(token)}` }),
  };
  const response = await fetch(`v1/networks${path}`, { method: "POST", headers, ...request }).catch((error) => {
    throw error.name === "AbortError" ? error : new UserError("The server does not answer. Is it still running?");
  });
  if (response.status === 401) {
    $("#token-dialog input").placeholder = token ? "That token was refused" : "";
    await promptForToken();
    return sendRequest(path, { type, ...request });
  }
  if (response.ok) return response.status === 204 ? null : response.json();
  const { error } = await response.json().catch(() => ({}));
  if (!error) throw new UserError(`The server answered with status ${response.status}.`);
  throw new UserError(toSentence(error.message), error.kind === "ImpossibleEvidence" ? error.details : []);
}

// Server messages start in lower case. The first word is capitalised only if it cannot be a variable's name.
const toSentence = (message) =>
  message
    .replace(/^(the|there|this|that|an?|no|cannot|only|line) /, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/(?<![.?])$/, ".");

// A header value is a byte string, so text is encoded as UTF-8.
const encodeHeaderValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));
const toNetworkPath = (id) => `/${encodeURIComponent(id)}`;
const uploadFile = (path, options, file, signal) =>
  sendRequest(`${path}?${new URLSearchParams(options)}`, { type: "application/octet-stream", body: file, signal });

export const getExtension = (file) => file.name.toLowerCase().replace(/\.gz$/, "").split(".").pop();
export const storeNetwork = (file) => uploadFile("", { format: getExtension(file) }, file);
export const removeNetwork = (id) => sendRequest(toNetworkPath(id), { method: "DELETE" });
export const detectAnomalies = (id, file, options, signal) =>
  uploadFile(`${toNetworkPath(id)}/view/series`, options, file, signal);
export const fetchView = (id, view, request, signal) =>
  sendRequest(`${toNetworkPath(id)}/view/${view}`, { type: "application/json", body: JSON.stringify(request), signal });

const controllers = new Map();

/** Abort the previous request of this `kind`, whose response would be stale, and return a signal for the next. */
export function supersedeRequest(kind) {
  controllers.get(kind)?.abort();
  controllers.set(kind, new AbortController());
  return controllers.get(kind).signal;
}

export function abortAllRequests() {
  for (const controller of controllers.values()) controller.abort();
}
