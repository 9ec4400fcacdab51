/** Sends requests to the issuer, and knows when to repeat one. */

import { isIPv4 } from "node:net";

import { onAbort, pause, type Signal } from "./abort.js";
import type { Receipt } from "./api.js";
import { Pending, reasonOf, Refused, Unreachable } from "./errors.js";
import { Key } from "./keys.js";
import { Secret } from "./secret.js";

export const REVOKE_PATH = "/oauth/revoke";
export const SESSIONS_PATH = "/v1/sessions";
const ATTEMPTS = 3;
const REQUEST_MS = 90_000;
const END_MS = 15_000;
/** How long an aborted request still waits for its reply, so that what it opened can be ended. */
const GRACE_MS = 2_000;
const MAX_REPLY_BYTES = 64 << 20;

export type Form = Record<string, string | Secret | undefined>;

export interface Request {
  path: string;
  /** POST by default. */
  method?: "GET" | "DELETE";
  query?: Form;
  token?: Secret;
  body?: Record<string, unknown>;
  form?: Form;
  /** A member that the issuer's reply always has. */
  expects?: string;
  /** Whether it is safe to send again if its reply is lost. */
  repeatable?: boolean;
  /** Whether it may open something, so that its reply is worth waiting for after an abort. */
  opens?: boolean;
}

/** The issuer's address, the way to reach it, and the key with which one client signs its requests. */
export class Transport {
  readonly url: string;
  readonly bearer: boolean;
  readonly fetch: typeof fetch;
  #key: Key | Promise<Key> | undefined;

  constructor(url: string, options: { key?: Key; bearer?: boolean; fetch?: typeof fetch; allowPlainHttp?: boolean }) {
    if (options.bearer && options.key) throw new TypeError("set key or bearer, not both");
    this.url = checkUrl(url, options.allowPlainHttp ?? false);
    this.bearer = options.bearer ?? false;
    this.fetch = (input, init) => (options.fetch ?? fetch)(input, init);
    this.#key = options.key;
  }

  /** Returns undefined for a bearer. */
  async key(): Promise<Key | undefined> {
    if (!this.bearer) this.#key ??= Key.generate();
    return this.#key;
  }

  /** Tries a few times, if the issuer is busy or a repeatable request got no answer. */
  async call<T>(request: Request, signal: Signal, within = ATTEMPTS * REQUEST_MS): Promise<T> {
    const deadline = performance.now() + within;
    for (let attempt = 1; ; attempt++) {
      signal?.throwIfAborted();
      try {
        return (await this.#send(request, signal, Math.min(REQUEST_MS, deadline - performance.now()))) as T;
      } catch (error) {
        signal?.throwIfAborted();
        const wait = waitBeforeRepeat(request, error, attempt);
        if (wait === undefined || attempt === ATTEMPTS || performance.now() + wait >= deadline) throw error;
        await pause(wait, signal);
      }
    }
  }

  /** Sends a request that ends something. It takes no signal, since an abort is exactly when cleanup runs. */
  end<T>(request: Request): Promise<T> {
    return this.call({ ...request, repeatable: true }, undefined, END_MS);
  }

  /** Ends a session or a turn. */
  async receipt(path: string, token: Secret): Promise<Receipt> {
    const receipt = await this.end<Receipt>({ path, token, expects: "all_dead_by" });
    return { ...receipt, all_dead: receipt.settled && receipt.all_dead_by !== null };
  }

  async #send(request: Request, signal: Signal, timeout: number): Promise<object> {
    const init = await this.#build(request);
    signal?.throwIfAborted();
    const query = encode(request.query ?? {}).toString();
    const limit = new AbortController();
    const giveUpIn = (ms: number) => setTimeout(() => limit.abort(new Error("no reply came in time")), ms);
    const timers = [giveUpIn(timeout)];
    const stopWatching = onAbort(signal, () => timers.push(giveUpIn(request.opens ? GRACE_MS : 0)));
    let response, text;
    try {
      response = await this.fetch(this.url + request.path + (query && `?${query}`), { ...init, signal: limit.signal });
      text = await readText(response);
    } catch (error) {
      // The error is not kept as the cause, since it may hold the request and its tokens.
      throw new Unreachable(`the issuer at ${this.url} is unreachable: ${describe(error)}`);
    } finally {
      stopWatching();
      timers.forEach(clearTimeout);
    }
    return this.#read(request, response, text);
  }

  async #build({ path, method, token, body, form }: Request): Promise<RequestInit> {
    const key = await this.key();
    const headers: Record<string, string> = {};
    const init: RequestInit = { method: method ?? "POST", headers, redirect: "manual" };
    if (key && path !== REVOKE_PATH) headers.DPoP = await key.proof(method ?? "POST", this.url + path, token);
    if (token) headers.Authorization = `${key ? "DPoP" : "Bearer"} ${token.reveal()}`;
    if (form) {
      headers["Content-Type"] = "application/x-www-form-urlencoded";
      init.body = encode(form).toString();
    } else if (body) {
      headers["Content-Type"] = "application/json";
      init.body = JSON.stringify(Object.fromEntries(members(body)));
    }
    return init;
  }

  #read({ expects }: Request, response: Response, text: string): object {
    const reply = parseObject(text);
    if (reply && response.ok && (expects === undefined || expects in reply)) {
      // Only its status says whether a receipt is final.
      return "all_dead_by" in reply ? { ...reply, settled: response.status === 200 } : reply;
    }
    const refusal = (reply ?? {}) as Refusal;
    const { reason, error_description: message = "", rules, approval_id, consent, connect_url } = refusal;
    if (!reason) throw new Unreachable(`${this.url} answered ${response.status}, and not as an issuer would`);
    if (reason === "authorization_pending") throw new Pending(message, approval_id ?? "", consent ?? false);
    const wait = response.headers.get("Retry-After") ?? "";
    throw new Refused(message, reason, rules, /^\d+$/.test(wait) ? Number(wait) : undefined, connect_url);
  }
}

interface Refusal {
  reason?: string;
  error_description?: string;
  rules?: string[];
  approval_id?: string;
  consent?: boolean;
  connect_url?: string;
}

/** Returns milliseconds, or undefined if the request must not be repeated. */
function waitBeforeRepeat(request: Request, error: unknown, attempt: number): number | undefined {
  const reason = reasonOf(error);
  if (reason === "overloaded" || reason === "rate_limited") return 1000;
  if (reason === "unavailable" && request.repeatable) return 1000;
  if (reason === "in_progress" && request.path === SESSIONS_PATH) return 1000; // An admin's revocation is under way.
  return error instanceof Unreachable && request.repeatable ? attempt * 50 : undefined;
}

function checkUrl(text: string, allowPlainHttp: boolean): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw new TypeError("the issuer's URL is not a URL; write it as https://example.com");
  }
  if (url.username || url.password || url.search || url.hash) {
    throw new TypeError("the issuer's URL must not hold a user name, a password, a query or a fragment");
  }
  const host = url.hostname;
  const local = host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
  if (url.protocol === "http:" && !local && !allowPlainHttp) {
    throw new TypeError(`${text} is plain HTTP off loopback; use https, or set allowPlainHttp`);
  }
  return url.origin + url.pathname.replace(/\/$/, "");
}

/** Reveals the members whose names end in "token". A secret that is passed elsewhere by mistake stays hidden. */
function members(all: Record<string, unknown>): [string, unknown][] {
  return Object.entries(all)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => [name, value instanceof Secret && name.endsWith("token") ? value.reveal() : value]);
}

function encode(form: Form): URLSearchParams {
  return new URLSearchParams(members(form).map(([name, value]): [string, string] => [name, String(value)]));
}

async function readText(response: Response): Promise<string> {
  const chunks = [];
  let size = 0;
  for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    size += chunk.length;
    if (size > MAX_REPLY_BYTES) throw new Error("the reply is over 64 MiB");
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function parseObject(text: string): object | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Node's fetch says only "fetch failed", and has the reason in its cause. */
function describe(error: unknown): string {
  if (error instanceof AggregateError) return describe(error.errors[0]);
  if (!(error instanceof Error)) return "the request failed";
  return error.cause instanceof Error ? describe(error.cause) : error.message;
}
