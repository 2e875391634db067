// Calls to the REST API. Addresses are relative, so they hold behind a proxy's prefix.

import { key } from "./key.js";

// The service words its mends for programs: sentences that the page's reader cannot act on.
const FOR_PROGRAMS =
  /(?<=\. )(?:(?!\. ).)*(?:(?:GET|POST) \/v1\/|\?force=true|`curl ).*?\.(?: |$)/g;
const forPeople = (text) => text.replace(FOR_PROGRAMS, "").trim();

export class Problem extends Error {
  /** `status` is 0 if nothing answered. */
  constructor(status, { detail, errors = [] }) {
    super(forPeople(detail));
    this.status = status;
    this.errors = errors.map(({ field, message }) => ({ field, message: forPeople(message) }));
    this.mayBeForced = status === 409 && detail.includes("?force=true");
  }

  /** Whether the same call may work in a moment. */
  get isTransient() {
    return this.status === 0 || this.status >= 500;
  }
}

/** For `catch`: what is not there becomes null. */
export function unlessMissing(problem) {
  if (problem.status === 404) return null;
  throw problem;
}

const ANSWER_SECONDS = 30;
const unreachable = () =>
  new Problem(0, { detail: "The service does not answer. Try again shortly." });

function refusal(status, text) {
  try {
    return new Problem(status, JSON.parse(text));
  } catch {
    // A proxy's own error page.
    return new Problem(status, { detail: `The request was refused with the status ${status}.` });
  }
}

export function withQuery(path, values = {}) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(given);
  return query.size ? `${path}?${query}` : path;
}

async function send(path, read, { headers, ...options } = {}) {
  const silence = new AbortController();
  const timer = setTimeout(() => silence.abort(), ANSWER_SECONDS * 1000);
  try {
    const reply = await fetch(path, {
      ...options,
      headers: { Authorization: `Bearer ${key()}`, ...headers },
      cache: "no-store",
      signal: silence.signal,
    });
    clearTimeout(timer);
    if (!reply.ok) throw refusal(reply.status, await reply.text());
    return reply.status === 204 ? null : await reply[read]();
  } catch (error) {
    throw error instanceof Problem ? error : unreachable();
  }
}

export const get = (path, query) => send(withQuery(`v1/${path}`, query), "json");
export const getFile = (path) => send(`v1/${path}`, "blob");
export const remove = (path) => send(`v1/${path}`, "json", { method: "DELETE" });
export const patch = (path, changes) =>
  send(`v1/${path}`, "json", { method: "PATCH", body: JSON.stringify(changes) });
export const getDescription = () => send("openapi.json", "json");
/** `{spec}`: what a request would run, with every value filled in. */
export const dryRun = (request) =>
  send("v1/jobs?dry_run=true", "json", { method: "POST", body: JSON.stringify(request) });
export const holderOf = (candidate) =>
  send("v1/me", "json", { headers: { Authorization: `Bearer ${candidate}` } });

export const keyFor = async (code) =>
  (await send("sign-in", "json", { method: "POST", headers: { Authorization: `Bearer ${code}` } }))
    .key;

export async function getAll(path, query) {
  const items = [];
  let cursor = query?.cursor;
  do {
    const page = await get(path, { ...query, cursor, limit: 1000 });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

let unanswered = {};

/** `given` is an object, or JSON or YAML text. Sent again after no answer, it makes nothing twice. */
export async function post(path, given) {
  const body = typeof given === "string" ? given : JSON.stringify(given);
  const isRetry = unanswered.path === path && unanswered.body === body;
  const id = isRetry ? unanswered.id : crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered = {};
  try {
    return await send(`v1/${path}`, "json", {
      method: "POST",
      body,
      headers: { "Idempotency-Key": id },
    });
  } catch (problem) {
    if (problem.isTransient) unanswered = { path, body, id };
    throw problem;
  }
}

/** The browser reads `blob` from disk as it sends. Only XMLHttpRequest tells how far it is. */
export function upload(path, blob, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `v1/${path}`);
    request.setRequestHeader("Authorization", `Bearer ${key()}`);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.upload.onprogress = (event) => onProgress?.(event.loaded);
    request.onload = () =>
      request.status < 300
        ? resolve(JSON.parse(request.responseText))
        : reject(refusal(request.status, request.responseText));
    request.onerror = () =>
      reject(
        new Problem(0, { detail: "The upload broke off: the service is away, or a file changed." }),
      );
    request.onabort = () => reject(new Problem(0, { detail: "The upload was stopped." }));
    signal?.addEventListener("abort", () => request.abort());
    request.send(blob);
  });
}

/** A browser hears a refusal only once it has sent everything, so it first asks with no body. */
export async function checkUpload(path) {
  try {
    await upload(path, new Blob());
  } catch (problem) {
    if (problem.errors?.[0]?.field !== "body") throw problem;
  }
}
