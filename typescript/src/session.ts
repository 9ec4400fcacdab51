import { anyOf, type Signal } from "./abort.js";
import type { LeaseRecord, Limit, Receipt, Status } from "./api.js";
import { type Answer, answerBody, askInOrder, type OnAsk, type Question } from "./consent.js";
import { reasonOf } from "./errors.js";
import type { Holder, OnQuestion } from "./exchange.js";
import { Held, hold, type Use } from "./held.js";
import { checkLimits, refuseUnknown } from "./options.js";
import { Secret, tokenOf } from "./secret.js";
import { SESSIONS_PATH } from "./transport.js";
import { Turn } from "./turn.js";

export interface ChildOptions {
  agentToken: Secret | string;
  task: string;
  /** The most that the session may ever ask. None allows everything, and an empty list nothing. */
  scope?: readonly Limit[];
  /** Such as "30m". */
  ttl?: string;
  /** Labels of what the agent has been shown. */
  seen?: readonly string[];
  /** The thumbprint of the client that will hold the token, if not this one. */
  holder?: string;
  /** Completes the session when it aborts. */
  signal?: AbortSignal;
}

export interface SessionOptions extends ChildOptions {
  principalToken: Secret | string;
  /** The waiting call runs it, for one question at a time, so it serves only calls made through this client. */
  onAsk?: OnAsk;
}

export interface TurnOptions {
  /** The most that the turn may ask. None allows all of the scope, and an empty list nothing. */
  intent?: readonly Limit[];
  /** The front end's own id for the message, for the audit log. */
  ref?: string;
  /** Labels of what the agent is shown in this turn. */
  seen?: readonly string[];
  /** The thumbprint of the client that will hold the token, if not this one. */
  holder?: string;
  /** Ends the turn when it aborts. */
  signal?: AbortSignal;
}

/** What a session, a turn and a child session each take over from the one before. */
export interface Context extends Holder {
  signal?: Signal;
  onQuestion?: OnQuestion;
}

interface TurnOpened {
  turn: number;
  turn_token: string;
  conflicting_leases?: LeaseRecord[];
}

/** One task of one agent for one principal. */
export class Session extends Held {
  readonly id: string;
  /** For `Client.resumeSession` in the holder's process. */
  readonly token: Secret;
  readonly #context: Context;
  readonly #path: string;
  #nextTurn: number | undefined;
  readonly #turnsGiven = new Set<number>();

  /** @internal */
  constructor(context: Context, id: string, token: Secret, nextTurn?: number, onAsk?: OnAsk) {
    super();
    this.id = id;
    this.token = token;
    this.#context = onAsk ? { ...context, onQuestion: askInOrder(this, onAsk) } : context;
    this.#path = sessionPath(id);
    this.#nextTurn = nextTurn;
  }

  /** Starts the next turn, which ends the one before. */
  turn(options?: TurnOptions): Promise<Turn>;
  turn<T>(use: Use<Turn, T>): Promise<T>;
  turn<T>(options: TurnOptions, use: Use<Turn, T>): Promise<T>;
  async turn<T>(options: TurnOptions | Use<Turn, T> = {}, use?: Use<Turn, T>): Promise<Turn | T> {
    if (typeof options === "function") return this.turn({}, options);
    const { intent, ref, seen, holder, signal, ...rest } = options;
    refuseUnknown(rest);
    const context = { ...this.#context, signal: anyOf(this.#context.signal, signal) };
    const body = { intent: checkLimits(intent), ref, seen, holder_jkt: await checkHolder(context, holder) };
    const open = (turn?: number) => {
      const request = {
        path: `${this.#path}/turns`,
        token: this.token,
        body: { ...body, turn },
        expects: "turn_token",
      };
      return context.transport.call<TurnOpened>(
        { ...request, repeatable: turn !== undefined, opens: true },
        context.signal,
      );
    };
    // The number makes a repeat safe, so no two requests may share one.
    const number = this.#nextTurn;
    this.#nextTurn = undefined;
    let reply = await open(number).catch((error: unknown) => {
      if (reasonOf(error) !== "wrong_turn") throw error;
      return open(); // Another holder of the token has opened turns meanwhile.
    });
    // If a request without a number overtakes one with it, the issuer takes the second for a repeat of the first.
    while (this.#turnsGiven.has(reply.turn)) reply = await open();
    this.#turnsGiven.add(reply.turn);
    this.#nextTurn = reply.turn + 1;
    const token = new Secret(reply.turn_token);
    return hold(new Turn(context, this.id, reply.turn, token, this.token, reply.conflicting_leases), signal, use);
  }

  /** Ends the session, waits a few seconds for its credentials to die, and returns the receipt. */
  async complete(): Promise<Receipt> {
    return this.ended(await this.#context.transport.receipt(`${this.#path}/complete`, this.token));
  }

  /** Returns the state, labels and leases, of an ended session too. */
  status({ signal }: { signal?: AbortSignal } = {}): Promise<Status> {
    const request = { path: this.#path, token: this.token, expects: "state", repeatable: true };
    return this.#context.transport.call({ ...request, method: "GET" }, signal);
  }

  /**
   * Lists the calls that wait for the principal's consent, oldest first, those of sub-agents too. If there are none, it
   * waits for one, up to `wait` or a minute.
   */
  async questions({ wait, signal }: { wait?: string; signal?: AbortSignal } = {}): Promise<Question[]> {
    const request = { path: `${this.#path}/approvals`, query: { wait }, token: this.token, expects: "approvals" };
    const { approvals } = await this.#context.transport.call<{ approvals: Omit<Question, "args">[] }>(
      { ...request, method: "GET", repeatable: true },
      signal,
    );
    return approvals.map((question) => ({ args: {}, ...question }));
  }

  /** Answers a question. `turn` also settles the others about the same action and arguments. */
  async answer(questionId: string, answer: Answer, { signal }: { signal?: AbortSignal } = {}): Promise<void> {
    const request = { path: this.#questionPath(questionId), token: this.token, body: answerBody(answer) };
    await this.#context.transport.call({ ...request, repeatable: true }, signal);
  }

  /** Cancels a question that waits, or ends a yes so that it covers no further call. Leases run on. */
  async withdraw(questionId: string): Promise<void> {
    await this.#context.transport.end({ path: this.#questionPath(questionId), method: "DELETE", token: this.token });
  }

  /** @internal */
  protected override finish(): Promise<Receipt> {
    return this.complete();
  }

  #questionPath(id: string): string {
    return `${this.#path}/approvals/${encodeURIComponent(id)}`;
  }
}

/** @internal */
export function sessionPath(id: string): string {
  return `${SESSIONS_PATH}/${encodeURIComponent(id)}`;
}

/**
 * Opens a session on the word of a principal, or of the turn that becomes its parent.
 * @internal
 */
export async function openSession<T>(
  parent: Context,
  by: { principalToken?: Secret; onAsk?: OnAsk; turnToken?: Secret },
  { agentToken, task, scope, ttl, seen, holder, signal, ...rest }: ChildOptions,
  use?: Use<Session, T>,
): Promise<Session | T> {
  refuseUnknown(rest);
  const context = { ...parent, signal: anyOf(parent.signal, signal) };
  const body = {
    principal_token: by.principalToken,
    agent_token: tokenOf(agentToken, "agentToken"),
    task,
    scope: checkLimits(scope),
    ttl,
    seen,
    holder_jkt: await checkHolder(context, holder, by.onAsk),
  };
  const reply = await context.transport.call<{ session_id: string; session_token: string }>(
    { path: SESSIONS_PATH, token: by.turnToken, body, expects: "session_token", opens: true },
    context.signal,
  );
  return hold(new Session(context, reply.session_id, new Secret(reply.session_token), 1, by.onAsk), signal, use);
}

async function checkHolder(context: Context, holder: string | undefined, onAsk?: OnAsk): Promise<string | undefined> {
  if (!holder) return undefined;
  if ((onAsk ?? context.onQuestion) && holder !== (await context.transport.key())?.thumbprint) {
    throw new TypeError("onAsk cannot serve another holder's calls; leave it out, and use Session.questions");
  }
  return holder;
}
