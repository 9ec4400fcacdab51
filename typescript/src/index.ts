/**
 * Client of the just-in-time credential issuer.
 *
 * A front end opens a session for a task and a turn for each message of its user. Each tool call then gets a lease: a
 * credential for that call alone. All three end with their `await using` block, their callback or their signal.
 * `jit-issuer/ai` does the last step for the tools of the Vercel AI SDK.
 *
 * @module
 */
/// <reference lib="esnext.disposable" preserve="true" />

export type { Action, Args, LeaseRecord, Limit, Receipt, Status } from "./api.js";
export { Client, type ClientOptions, turnFromEnvironment } from "./client.js";
export type { Answer, Question } from "./consent.js";
export { IssuerError, NotEnded, Refused, Unreachable } from "./errors.js";
export type { Call } from "./exchange.js";
export { Key, Signer } from "./keys.js";
export type { Lease } from "./lease.js";
export { Secret } from "./secret.js";
export type { ChildOptions, Session, SessionOptions, TurnOptions } from "./session.js";
export type { LeaseOptions, Turn } from "./turn.js";
