import { randomUUID } from "node:crypto";

import { anyOf } from "./abort.js";
import type { Action, Args, LeaseRecord, Receipt } from "./api.js";
import { exchange, type Exchanged, exchangeForm } from "./exchange.js";
import { Held, hold, type Use } from "./held.js";
import { Lease } from "./lease.js";
import { refuseUnknown } from "./options.js";
import { Secret } from "./secret.js";
import { type ChildOptions, type Context, openSession, type Session, sessionPath } from "./session.js";
import type { Form } from "./transport.js";

const MAX_COMMAND_BYTES = 1024;
const MAX_TOOL_CALL_ID_BYTES = 200;

export interface LeaseOptions {
  action: string;
  args?: Args;
  /** A repeat with the same id gets the same lease while that is active. By default it is random. */
  callId?: string;
  /** Replaces the action's default, up to its `max_ttl`. Such as "90s". */
  ttl?: string;
  /** Shown and logged as the agent's word, cut to 1 KiB. */
  command?: string;
  /** Shown and logged as the agent's word, cut to 200 bytes. */
  toolCallId?: string;
  /** Stops the wait when it aborts, and releases the lease. */
  signal?: AbortSignal;
}

/** One step of a session, which asks for leases. */
export class Turn extends Held {
  readonly sessionId: string;
  readonly number: number;
  /** For `Client.resumeTurn` in the holder's process. */
  readonly token: Secret;
  /**
   * Leases that may still work, though the policy would refuse them under the labels that this turn declared as `seen`.
   * Keep that data from the agent until they are dead.
   */
  readonly conflictingLeases: readonly LeaseRecord[];
  readonly #context: Context;
  /** The session's token where it is known, since the turn's own may be bound to another holder's key. */
  readonly #endingToken: Secret;

  /** @internal */
  constructor(
    context: Context,
    sessionId: string,
    number: number,
    token: Secret,
    endingToken = token,
    conflictingLeases: LeaseRecord[] = [],
  ) {
    super();
    this.sessionId = sessionId;
    this.number = number;
    this.token = token;
    this.conflictingLeases = conflictingLeases;
    this.#context = context;
    this.#endingToken = endingToken;
  }

  /** Asks for one call's credential, and waits for a person if it needs a consent or an approval. */
  lease(options: LeaseOptions): Promise<Lease>;
  lease<T>(options: LeaseOptions, use: Use<Lease, T>): Promise<T>;
  async lease<T>(options: LeaseOptions, use?: Use<Lease, T>): Promise<Lease | T> {
    return hold(new Lease(this.#context.transport, await this.#exchange(options)), options.signal, use);
  }

  /** Returns a token that the holder can redeem, within a minute, for this call's credential alone. */
  async actionToken({ holder, ...options }: LeaseOptions & { holder: string }): Promise<Secret> {
    const form = { requested_token_type: "urn:jit-issuer:token-type:action", holder_jkt: holder };
    const reply = await this.#exchange(options, form);
    options.signal?.throwIfAborted();
    return new Secret(reply.access_token);
  }

  /** Starts a sub-agent's session. It stays inside this turn's limits, shares its budgets, and ends with it. */
  child(options: ChildOptions): Promise<Session>;
  child<T>(options: ChildOptions, use: Use<Session, T>): Promise<T>;
  async child<T>(options: ChildOptions, use?: Use<Session, T>): Promise<Session | T> {
    return openSession(this.#context, { turnToken: this.token }, options, use);
  }

  /** Lists what the scope and the intent leave room for, with JSON Schemas. Policy may still refuse a call. */
  async actions({ signal }: { signal?: AbortSignal } = {}): Promise<Action[]> {
    const request = { path: "/v1/actions", token: this.token, expects: "actions", repeatable: true };
    return (await this.#context.transport.call<{ actions: Action[] }>({ ...request, method: "GET" }, signal)).actions;
  }

  /** Ends the turn, with its leases and child sessions, and returns the receipt. */
  async end(): Promise<Receipt> {
    const path = `${sessionPath(this.sessionId)}/turns/${this.number}/end`;
    return this.ended(await this.#context.transport.receipt(path, this.#endingToken));
  }

  /** @internal */
  protected override finish(): Promise<Receipt> {
    return this.end();
  }

  #exchange(options: LeaseOptions, more: Form = {}): Promise<Exchanged> {
    if (typeof options !== "object") throw new TypeError("give the call as an object: { action, args }");
    const { action, args = {}, callId = "", ttl, command, toolCallId, signal, ...rest } = options;
    refuseUnknown(rest);
    const call = { action, args, id: callId || randomUUID() };
    const form = {
      ...exchangeForm(this.token),
      authorization_details: JSON.stringify([{ type: action, args }]),
      call_id: call.id,
      ttl,
      command: cut(command, MAX_COMMAND_BYTES),
      tool_call_id: cut(toolCallId, MAX_TOOL_CALL_ID_BYTES),
      ...more,
    };
    return exchange(this.#context, call, form, anyOf(this.#context.signal, signal), this.#context.onQuestion);
  }
}

/** Returns text in at most `limit` bytes of UTF-8, with an ellipsis if some is missing. */
function cut(text: string | undefined, limit: number): string | undefined {
  if (text === undefined || Buffer.byteLength(text) <= limit) return text;
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(limit - Buffer.byteLength("…")));
  return `${text.slice(0, read)}…`;
}
