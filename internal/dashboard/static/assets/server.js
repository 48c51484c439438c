// Requests to the node, with its token.

/** A reply that is not a success. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

const tokenKey = "heatsink-token";

/** @param {string} token */
export function setToken(token) {
  sessionStorage.setItem(tokenKey, token.trim());
}

export function forgetToken() {
  sessionStorage.removeItem(tokenKey);
}

export function hasToken() {
  return sessionStorage.getItem(tokenKey) !== null;
}

const actorKey = "heatsink-actor";

/**
 * Ties a dialog's field for a name to the one that changes are made under. A named token overrules it.
 * @param {HTMLElement} dialog
 */
export function sign(dialog) {
  const field = /** @type {HTMLInputElement} */ (dialog.querySelector(".signature input"));
  field.value = localStorage.getItem(actorKey) ?? "";
  field.oninput = () => localStorage.setItem(actorKey, field.value.trim());
}

/** How long a change may take, in milliseconds, before the person may try again. */
export const changeTimeout = 5000;

/**
 * Returns a signal that gives up after so many milliseconds.
 * @param {number} timeout
 */
export function within(timeout, controller = new AbortController()) {
  setTimeout(() => controller.abort(), timeout);
  return controller.signal;
}

/**
 * Paths are relative, so that the page works under a prefix behind a reverse proxy.
 * @param {string} path
 * @param {RequestInit & {json?: object, reason?: string}} options
 * @returns {Promise<Response>}
 */
export async function request(path, {json, reason, ...init} = {}) {
  const headers = new Headers({"Heatsink-Actor": encodeURIComponent(localStorage.getItem(actorKey) || "dashboard")});
  if (reason) headers.set("Heatsink-Reason", encodeURIComponent(reason));
  if (hasToken()) {
    // A header holds bytes, and a token may hold any text.
    const bytes = new TextEncoder().encode(`Bearer ${sessionStorage.getItem(tokenKey)}`);
    headers.set("Authorization", String.fromCharCode(...bytes));
  }
  if (json) {
    headers.set("Content-Type", "application/json");
    init.body = JSON.stringify(json);
  }
  const response = await fetch(path, {...init, headers});
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Refusal(response.status, problem.detail ?? `the server answered ${response.status}`);
  }
  return response;
}

/**
 * Fetches HTML, in which the server has escaped all that users wrote.
 * @param {string} path
 * @param {RequestInit} init
 * @returns {Promise<DocumentFragment>}
 */
export async function fragment(path, init) {
  const template = document.createElement("template");
  template.innerHTML = await (await request(path, init)).text();
  return template.content;
}

/**
 * @typedef {{done: number, total: number, skipped: number, finished?: boolean, stopped?: boolean, error?: string}}
 *   Progress
 */

/**
 * Reads the lines of progress of long work.
 * @param {Response} response
 * @returns {AsyncGenerator<Progress>}
 */
export async function* progress(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/**
 * Says why a change failed, and whether it may have happened all the same.
 * @param {unknown} error
 */
export function explain(error) {
  if (error instanceof Refusal) return `Refused: ${error.message}`;
  return "The server did not answer, so this may or may not have been done. You can try again.";
}
