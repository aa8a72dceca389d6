// Requests to Sova's public API, and the state of the connection. Addresses are relative, so a proxy may add a prefix.

const PATIENCE = 15_000;
const SILENCE = 10_000; // A quiet stream gets a comment every 2 seconds.
const PROBE_PAUSES = [500, 1000, 1000, 2000, 3000];

/** Who is signed in, as `/api/session` has it. */
export const session = {};
/** Holds the half of a session that is not the cookie. Unlike a cookie, storage is not shared with other ports. */
const CSRF = `sova.csrf ${location.pathname}`;
/** Emits `lost`, `restored`, `unauthenticated`, and `changed` after a request that may have changed something. */
export const connection = new EventTarget();

export class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? `Sova answered with HTTP ${status}`);
    Object.assign(this, { status, body, reason: body?.error?.reason ?? body?.error?.details?.[0]?.reason });
  }
}

class Lost extends Error {
  message = "The connection to Sova was lost, so this may or may not have been done";
}

/** A template whose values each stay one segment of the path. */
export function path(texts, ...values) {
  return String.raw(texts, ...values.map((it) => encodeURIComponent(it).replaceAll("%40", "@")));
}

/** Unlike decodeURIComponent, it never throws. */
export const unescaped = (segment) => new URLSearchParams(`it=${segment}`).get("it");

export function withQuery(address, query = {}) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return given ? `${address}?${given}` : address;
}

/** As JSON.parse, but a number that a double cannot hold is written out again as it came. */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) => {
    const isLong = typeof value === "number" && (context?.source.length > 15 || !Number.isFinite(value));
    return isLong && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
  });
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

let outage = null;

/** Resolves once Sova answers again. All who have lost it share one probe. */
function restoration() {
  return (outage ??= (async () => {
    connection.dispatchEvent(new Event("lost"));
    for (let tries = 0, isBack = false; !isBack; tries++) {
      await sleep(PROBE_PAUSES[tries] ?? PROBE_PAUSES.at(-1));
      const probe = fetch("healthz", { cache: "no-store", signal: AbortSignal.timeout(SILENCE) });
      isBack = await probe.then((it) => it.ok).catch(() => false);
    }
    outage = null;
    connection.dispatchEvent(new Event("restored"));
  })());
}

/** Whatever goes wrong on the wire is a lost connection, unless the page has been left. */
async function overWire(promise, signal) {
  try {
    return await promise;
  } catch {
    signal?.throwIfAborted();
    restoration();
    throw new Lost();
  }
}

async function request(address, { signal, limit, json, headers, ...options }) {
  const sent = fetch(address, {
    body: json && JSON.stringify(json),
    cache: "no-store",
    headers: {
      "A2A-Version": "1.0",
      ...(session.csrf && { "X-Sova-CSRF": session.csrf }),
      ...(json && { "Content-Type": "application/json" }),
      ...headers,
    },
    signal: AbortSignal.any([signal, limit].filter(Boolean)),
    ...options,
  });
  const response = await overWire(sent, signal);
  if (response.ok) return response;
  const refusal = new Refusal(response.status, await response.json().catch(() => null));
  const isProxy = [502, 503, 504].includes(response.status) && !refusal.body?.error;
  if (isProxy || refusal.reason === "SHUTTING_DOWN") await overWire(Promise.reject(), signal);
  if (response.status === 401 && address !== "api/session") connection.dispatchEvent(new Event("unauthenticated"));
  throw refusal;
}

/** For what is safe to repeat: waits out a lost connection, and tries again. */
async function persist(attempt) {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof Lost)) throw error;
      await restoration();
    }
  }
}

export function get(address, { signal, query, parse = JSON.parse, patient = false } = {}) {
  return persist(async () => {
    const limit = !patient && AbortSignal.timeout(PATIENCE);
    const response = await request(withQuery(address, query), { signal, limit });
    return parse(await overWire(response.text(), signal));
  });
}

export async function change(method, address, options = {}) {
  const response = await request(address, { method, ...options });
  connection.dispatchEvent(new Event("changed"));
  return response.status === 204 ? null : overWire(response.json());
}

export async function signIn(credential) {
  localStorage.setItem(CSRF, (await change("POST", "api/session", { json: credential })).csrf);
}

/** Refused if there is no session. `csrf` is given on the way back from an issuer, and is kept only if it is good. */
export async function resumeSession(signal, csrf = localStorage.getItem(CSRF)) {
  session.csrf = csrf;
  Object.assign(session, await get("api/session", { signal }));
  localStorage.setItem(CSRF, csrf);
}

export async function download(address) {
  return overWire((await request(address, {})).blob());
}

export async function headersOf(address) {
  return (await persist(() => request(address, { method: "HEAD" }))).headers;
}

/** Calls `receive` with each event. A stream that breaks is resumed; Sova knows a repeated message by its id. */
export function stream(address, { signal, json }, receive) {
  let lastId = "";
  return persist(async () => {
    const silent = new AbortController();
    const headers = lastId ? { "Last-Event-ID": lastId } : {};
    const response = await request(address, { method: json ? "POST" : "GET", json, headers, signal, limit: silent.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", fields = {}; ; ) {
      const timer = setTimeout(() => silent.abort(), SILENCE);
      const { done, value } = await overWire(reader.read(), signal).finally(() => clearTimeout(timer));
      if (done) return;
      const lines = value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const line of lines) {
        const colon = line.indexOf(":");
        if (colon > 0) fields[line.slice(0, colon)] = line.slice(colon + 1).trimStart();
        if (line || !fields.data) continue;
        const event = parseExactly(fields.data);
        if (event.error) {
          const refusal = new Refusal(event.error.code, event);
          await (refusal.reason === "SHUTTING_DOWN" ? overWire(Promise.reject(), signal) : Promise.reject(refusal));
        }
        lastId = fields.id ?? lastId;
        fields = {};
        receive(event);
      }
    }
  });
}

/** Runs `step` now, then after each pause or change, until the page is left or it returns false. A hidden tab rests. */
export async function poll(signal, milliseconds, step) {
  while (!signal.aborted && (await step()) !== false) {
    do {
      const woken = new AbortController();
      await new Promise((resolve) => {
        setTimeout(resolve, milliseconds);
        connection.addEventListener("changed", resolve, { signal: woken.signal });
        document.addEventListener("visibilitychange", resolve, { signal: woken.signal });
      });
      woken.abort();
    } while (document.hidden && !signal.aborted);
  }
}
