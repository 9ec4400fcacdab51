/** A question to the principal, and what they may answer. */

import { anyOf, untilAborted } from "./abort.js";
import type { Args } from "./api.js";
import { reasonOf } from "./errors.js";
import type { OnQuestion } from "./exchange.js";
import type { Session } from "./session.js";

/** `once` gives the call one lease. `turn` covers its action and arguments for the turn, 15 minutes at most. */
export type Answer = "no" | "once" | "turn";

/**
 * A call that waits for the principal's consent. The agent chose `args`, `call_id` and `agent_says`: escape them for
 * display. Nothing holds it to what it says.
 */
export interface Question {
  id: string;
  agent: string;
  session_id: string;
  turn: number;
  call_id: string;
  action: string;
  args: Args;
  description?: string;
  backend: string;
  /** What the call's credential could really do, for `ttl`. */
  grant: unknown;
  ttl: string;
  agent_says?: { command?: string; tool_call_id?: string };
  /** Set for a call through the issuer's MCP server. */
  tool?: string;
  /** The JSON text that the agent wrote for that tool, such as SQL. A yes covers only this, so show all of it. */
  input?: string;
  created_at: string;
  expires_at: string;
}

/** Returns the principal's answer. The signal aborts if the call that asks is aborted. */
export type OnAsk = (question: Question, signal: AbortSignal) => Answer | PromiseLike<Answer>;

/** Throws for anything but an answer, so that no truthy value is taken for a yes. */
export function answerBody(answer: unknown): Record<string, string> {
  if (answer === "no") return { decision: "deny" };
  if (answer === "once") return { decision: "approve", for: "call" };
  if (answer === "turn") return { decision: "approve", for: "turn" };
  throw new TypeError('an answer is "no", "once" or "turn"');
}

/** Has `onAsk` answer the session's questions one at a time, but for those that stop waiting before it is free. */
export function askInOrder(session: Session, onAsk: OnAsk): OnQuestion {
  let queue: Promise<unknown> = Promise.resolve();
  return (id, signal) => {
    const asking = queue.then(async () => {
      const question = (await session.questions({ signal })).find((waiting) => waiting.id === id);
      if (!question) return;
      const answer = await untilAborted(onAsk(question, anyOf(signal)), signal);
      await session.answer(id, answer, { signal }).catch((error: unknown) => {
        if (reasonOf(error) !== "already_decided") throw error; // The exchange will say what became of the call.
      });
    });
    queue = asking.catch(() => undefined);
    return untilAborted(asking, signal);
  };
}
