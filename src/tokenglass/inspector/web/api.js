/** Where data comes from: the server, or the exported file itself. @import {Progress, Run} from "./types.js" */

import { h } from "./dom.js";

const KEY = "tokenglass-key";
const held = document.getElementById("exported")?.textContent;

/** @type {{runs: Run[], files: string[], why: unknown} | null} */
export const exported = held ? JSON.parse(held) : null;

/** @type {Promise<void> | null} */
let asking = null;
/** @type {Run | null} */
let latestRun = null;

/** The key stays in this tab, and never goes into a link. */
function askForKey() {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
    const form = h(
      "form",
      { class: "stack", onsubmit: (/** @type {Event} */ event) => accept(event) },
      h("h2", { id: "key-title" }, "This server needs its API key"),
      sessionStorage.getItem(KEY) && h("p", { class: "bad", role: "alert" }, "That key was refused. Try again."),
      h("label", "field", "API key", input),
      h("p", "muted", "It is the one that tokenglass serve was started with. This tab keeps it until it is closed."),
      h("button", "button primary", "Open the inspector"),
    );
    const dialog = h("dialog", { "aria-labelledby": "key-title", onclose: () => dialog.showModal() }, form);
    const accept = (/** @type {Event} */ event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, input.value.trim());
      dialog.remove();
      asking = null;
      resolve();
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

/**
 * @param {string} path
 * @param {AbortSignal | null} signal Without one, the request outlives the page.
 * @param {unknown} [body] With one, the request is a POST.
 * @returns {Promise<Response>}
 */
export async function request(path, signal, body) {
  if (exported) throw new Error("This file holds the record alone. Open the run with tokenglass show --web for more.");
  const key = sessionStorage.getItem(KEY);
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const sending = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`inspector/${path}`, { signal, keepalive: !signal, headers, ...sending }).catch(
    (error) => {
      throw signal?.aborted ? error : new Error("The server does not answer. Check that it is still running.");
    },
  );
  if (response.status === 401) {
    if (key === sessionStorage.getItem(KEY)) await askForKey();
    return request(path, signal, body);
  }
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new Error(failure?.error?.message ?? `The server answered with status ${response.status}.`);
}

/**
 * @param {string} path
 * @param {AbortSignal | null} signal
 * @param {unknown} [body]
 */
export async function ask(path, signal, body) {
  return (await request(path, signal, body)).json();
}

/**
 * Slow work, which the server reports line by line. Aborting the signal ends it there too.
 *
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {unknown} body
 * @param {(progress: Progress) => void} [hear]
 */
export async function follow(path, signal, body, hear) {
  const reader = (await request(path, signal, body)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  let outcome;
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = (unread + chunk.value).split("\n");
    unread = lines.pop() ?? "";
    for (const line of lines.map((text) => JSON.parse(text))) {
      if (line.progress) hear?.(line.progress);
      else outcome = line;
    }
  }
  if (outcome?.result === undefined) throw new Error(outcome?.error.message ?? "The server broke off. Try again.");
  return outcome.result;
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 * @param {boolean} [again] The run that was fetched last will do, as it does in going from step to step.
 * @returns {Promise<Run>}
 */
export async function runNamed(name, signal, again = false) {
  const known = exported?.runs.find((run) => run.id === name) ?? (again && latestRun?.id === name && latestRun);
  const run = known || (await ask(`runs/${encodeURIComponent(name)}`, signal));
  latestRun = run;
  return run;
}

/** Values that are unset, false or empty are left out. @param {Record<string, unknown>} values */
export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** The link to a view. @param {(string | number)[]} parts */
export function link(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}

/**
 * However often the result is called, one job runs at a time, and the last call is never lost.
 *
 * @param {() => Promise<unknown>} job It deals with its own errors.
 */
export function coalesced(job) {
  let [busy, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    try {
      while (wanted) {
        wanted = false;
        await job();
      }
    } finally {
      busy = false;
    }
  };
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Run a job at intervals, while the view is open and the tab can be seen.
 *
 * @param {() => Promise<unknown>} job
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 */
export async function poll(job, milliseconds, signal) {
  for (await pause(milliseconds); !signal.aborted; await pause(milliseconds)) {
    if (!document.hidden) await job();
  }
}
