/** The AI SDK's mock model, with a script. */

import { simulateReadableStream } from "ai";
import { MockLanguageModelV4 } from "ai/test";

/** A tool's name, the model's id for the call, and the input. */
export type Asked = [toolName: string, toolCallId: string, input?: object];

type Prompt = MockLanguageModelV4["doGenerateCalls"][number]["prompt"];

const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};

/** Makes each step's calls at once, and at last repeats the results that it was given. */
export function scripted(...steps: Asked[][]): MockLanguageModelV4 {
  const next = () => {
    const calls = (steps.shift() ?? []).map(([toolName, toolCallId, input = {}]) => ({
      type: "tool-call" as const,
      toolName,
      toolCallId,
      input: JSON.stringify(input),
    }));
    return { calls, finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop", raw: undefined } as const };
  };
  return new MockLanguageModelV4({
    doGenerate: ({ prompt }) => {
      const { calls, finishReason } = next();
      const text = { type: "text" as const, text: Object.values(resultsIn(prompt)).join("\n") };
      return Promise.resolve({ content: calls.length > 0 ? calls : [text], finishReason, usage, warnings: [] });
    },
    doStream: () => {
      const { calls, finishReason } = next();
      const chunks = [...calls, { type: "finish" as const, finishReason, usage }];
      return Promise.resolve({ stream: simulateReadableStream({ chunks }) });
    },
  });
}

/** Returns what the model was last told, by the id of each call. */
export function told(model: MockLanguageModelV4): Record<string, unknown> {
  return resultsIn([...model.doGenerateCalls, ...model.doStreamCalls].at(-1)?.prompt ?? []);
}

function resultsIn(prompt: Prompt): Record<string, unknown> {
  const parts = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
  return Object.fromEntries(
    parts.flatMap((part) =>
      part.type === "tool-result" && "value" in part.output ? [[part.toolCallId, part.output.value]] : [],
    ),
  );
}
