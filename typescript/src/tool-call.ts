/** Runs one tool call of an agent, releases its leases, and redacts them from what it returns, yields or throws. */

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";

import { anyOf, type Signal } from "./abort.js";
import type { Args } from "./api.js";
import { Refused, Unreachable } from "./errors.js";
import type { Lease } from "./lease.js";
import { refuseUnknown } from "./options.js";
import { redact, redactError } from "./redact.js";
import type { Secret } from "./secret.js";
import type { LeaseOptions, Turn } from "./turn.js";

const MAX_CALL_ID_BYTES = 128;

/** A model does not choose call ids, so the issuer's advice about them would not help it. */
const SENTENCES: Partial<Record<string, string>> = {
  already_used:
    "This tool call has already had its credential, and may have taken effect. " +
    "Check whether it did, and make a new tool call only if it is still needed.",
  approval_expired: "The approval of this tool call has expired. Make a new tool call if it is still needed.",
};

type Asked = Pick<LeaseOptions, "action" | "args" | "ttl" | "command">;

const running = new AsyncLocalStorage<ToolCall>();

/**
 * For each turn, the actions and ids under which its tool calls have asked. The issuer gives an active lease again to a
 * repeat of its call, so one consent or charge would otherwise cover both calls if a model sent one id twice. Arguments
 * are left out, since the issuer takes several spellings of them for one.
 */
const claims = new WeakMap<Turn, Set<string>>();

/**
 * Returns the running tool call's credential for an action. It is released when the call ends or is aborted. Let a
 * refusal pass: the model is told.
 */
export async function leaseFor(options: Asked): Promise<Lease> {
  const call = running.getStore();
  if (!call) throw new Error("no tool call is running; pass the tools through withLeases, or use Turn.lease");
  return call.lease(options);
}

/** @internal */
export class ToolCall {
  readonly #turn: Turn;
  readonly #id: string;
  readonly #claimed = new Set<string>();
  readonly #ended = new AbortController();
  readonly #signal: AbortSignal;
  readonly #leases: Lease[] = [];
  /** The latest request for each action and arguments. */
  readonly #requests = new Map<string, Promise<Lease>>();

  constructor(turn: Turn, id: string, signal: Signal) {
    this.#turn = turn;
    // Some models' ids are longer than the issuer accepts.
    const long = Buffer.byteLength(id) > MAX_CALL_ID_BYTES;
    this.#id = long ? `sha256:${createHash("sha256").update(id).digest("hex")}` : id;
    this.#signal = anyOf(signal, this.#ended.signal);
  }

  /** Runs the tool. It returns a stream if the tool does, and does so at once, since that is how a framework tells. */
  run(tool: () => unknown): Promise<unknown> | AsyncIterable<unknown> {
    let result: unknown;
    try {
      result = running.run(this, tool);
    } catch (error) {
      return this.#settle(() => {
        throw error;
      });
    }
    const streams = Symbol.asyncIterator in Object(result);
    return streams ? this.#stream(result as AsyncIterable<unknown>) : this.#settle(() => result);
  }

  lease(options: Asked): Promise<Lease> {
    if (typeof options !== "object") throw new TypeError("give the call as an object: { action, args }");
    const { action, args = {}, ttl, command, ...rest } = options;
    refuseUnknown(rest);
    const key = keyOf(action, args);
    const earlier = this.#requests.get(key)?.catch(() => undefined);
    const request = (async () => {
      // A bearer could not get the same lease again from the issuer.
      const had = await earlier;
      this.#signal.throwIfAborted();
      if (had?.seemsActive()) return had;
      this.#claim(action);
      const lease = await this.#turn.lease({ action, args, ttl, command, callId: this.#id, signal: this.#signal });
      this.#leases.push(lease);
      return lease;
    })();
    this.#requests.set(key, request);
    return request;
  }

  #claim(action: string): void {
    if (!this.#id) return; // Each request then gets a random one.
    const taken = claims.get(this.#turn) ?? new Set<string>();
    const claim = JSON.stringify([action, this.#id]);
    if (taken.has(claim) && !this.#claimed.has(claim)) {
      throw new Refused("another tool call with this id has asked for this action", "already_used");
    }
    claims.set(this.#turn, taken.add(claim));
    this.#claimed.add(claim);
  }

  async #settle(outcome: () => unknown): Promise<unknown> {
    try {
      // A lazy promise, such as a query builder, starts its work only when it is awaited.
      const result = await running.run(this, async () => await outcome());
      return redact(result, this.#secrets());
    } catch (error) {
      throw this.#forModel(error);
    } finally {
      await this.#end();
    }
  }

  async *#stream(outputs: AsyncIterable<unknown>): AsyncGenerator {
    // A generator's body runs in the context of whoever asks for its next value.
    const inCall = <T>(step: () => T) => running.run(this, step);
    const source = (async function* () {
      yield* outputs;
    })();
    const steps = { next: () => inCall(() => source.next()), return: () => inCall(() => source.return()) };
    try {
      for await (const output of { [Symbol.asyncIterator]: () => steps }) yield redact(output, this.#secrets());
    } catch (error) {
      throw this.#forModel(error);
    } finally {
      await this.#end();
    }
  }

  /** Stops the requests that the tool left behind, and waits until every lease has been released. */
  async #end(): Promise<void> {
    this.#ended.abort(new Error("this tool call has ended")); // Each lease's signal starts its release.
    // The tool did run, so a release that fails must not cost its result. It has been reported as a warning.
    const leases = [...this.#leases, ...this.#requests.values()];
    await Promise.allSettled(leases.map(async (lease) => (await lease)[Symbol.asyncDispose]()));
    if (this.#leases.length === 0) for (const claim of this.#claimed) claims.get(this.#turn)?.delete(claim);
  }

  #secrets(): Secret[] {
    return this.#leases.flatMap((lease) => lease.secrets());
  }

  #forModel(error: unknown): unknown {
    if (error instanceof AggregateError && error.errors.length > 0 && error.errors.every(stopsTool)) {
      return this.#forModel(error.errors[0]);
    }
    if (error instanceof Refused) {
      const sentence = redact(SENTENCES[error.reason] ?? error.message, this.#secrets()) as string;
      return new Refused(sentence, error.reason, error.rules, error.retryAfter, error.connectUrl);
    }
    if (error instanceof Unreachable) {
      const sentence = "The credential issuer cannot be reached. Try this tool again later, or tell the user.";
      return new Unreachable(sentence, { cause: redactError(error, this.#secrets()) });
    }
    return redactError(error, this.#secrets());
  }
}

function stopsTool(error: unknown): boolean {
  return error instanceof Refused || error instanceof Unreachable;
}

function keyOf(action: string, args: Args): string {
  return JSON.stringify([action, Object.entries(args).sort(([a], [b]) => (a < b ? -1 : 1))]);
}
