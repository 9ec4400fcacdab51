import type { Turn } from "jit-issuer";
import { withLeases } from "jit-issuer/ai";

let calls = 0;

/** Runs a function as the AI SDK would run a tool, for the tests that need no model. */
export async function runTool(turn: Turn, execute: () => unknown): Promise<unknown> {
  const { tool } = withLeases(turn, { tool: { inputSchema: undefined as never, execute } });
  return await (tool.execute as (...args: unknown[]) => unknown)({}, { toolCallId: `call-${++calls}` });
}
