/**
 * Leases for the tools of the Vercel AI SDK.
 *
 * @module
 */

import type { ToolSet } from "ai";

import { ToolCall } from "./tool-call.js";
import { Turn } from "./turn.js";

export { ToolFailed } from "./errors.js";
export { leaseFor } from "./tool-call.js";

type Execute = (input: unknown, options: { toolCallId: string; abortSignal?: AbortSignal }) => unknown;

/**
 * Returns the tools for one turn, in which they can use `leaseFor`. The SDK, and so its callbacks and telemetry, sees
 * only results and errors from which the credentials have been redacted. A refusal is the tool's error, which the SDK
 * hands to the model.
 */
export function withLeases<TOOLS extends ToolSet>(turn: Turn, tools: TOOLS): TOOLS {
  if (!(turn instanceof Turn)) throw new TypeError("withLeases takes a turn, and then the tools; await session.turn()");
  const wrapped = Object.entries(tools).map(([name, tool]) => {
    if (typeof tool !== "object" || name === "inputSchema") {
      throw new TypeError("withLeases takes tools by name, as generateText does: withLeases(turn, { readThread })");
    }
    const inner = tool.execute as Execute | undefined;
    if (!inner) return [name, tool];
    const execute: Execute = (input, options) =>
      new ToolCall(turn, options.toolCallId, options.abortSignal).run(() => inner.call(tool, input, options));
    return [name, { ...tool, execute }];
  });
  return Object.fromEntries(wrapped) as TOOLS;
}
