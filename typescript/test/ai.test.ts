/** Real runs of the AI SDK, with its mock model. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";

import { generateText, isStepCount, streamText, tool, ToolLoopAgent, type ToolSet } from "ai";
import { z } from "zod";

import { type Call, type Lease, Refused, type Turn } from "jit-issuer";
import { leaseFor, withLeases } from "jit-issuer/ai";

import { type Asked, scripted, told } from "./model.js";
import * as site from "./site.js";
import { active, deferred, eventually, failure, FORWARD, leases, open, READ } from "./site.js";

const intent = ["thread.read", "thread.forward", "orders.read"].map((type) => ({ type }));
const loop = { prompt: "Go.", stopWhen: isStepCount(5) };
const ofThread = z.object({ thread: z.string() });
const plain = (execute: () => unknown) => tool({ inputSchema: z.object({}), execute });

const read = tool({
  inputSchema: ofThread,
  execute: async ({ thread }) =>
    site.readThread(thread, (await leaseFor({ ...READ, args: { thread } })).token.reveal()),
});

/** Runs the model's steps, and returns what it was told. */
async function run(turn: Turn, tools: ToolSet, ...steps: Asked[][]) {
  const model = scripted(...steps);
  await generateText({ ...loop, model, tools: withLeases(turn, tools) });
  return told(model);
}

test("parallel calls get a lease each, and a refusal is a sentence for the model", async () => {
  await using session = await open();
  const together = site.barrier(2);
  const tools = {
    read: tool({
      inputSchema: ofThread,
      async execute({ thread }) {
        const lease = await leaseFor({ ...READ, args: { thread } });
        await together();
        return site.readThread(thread, lease.token.reveal());
      },
    }),
    contacts: tool({
      inputSchema: z.object({}),
      execute: async () => ({ id: (await leaseFor({ action: "contacts.read" })).id }),
      toModelOutput: ({ output }) => ({ type: "text", value: output.id.toUpperCase() }),
    }),
  };
  const calls: Asked[] = [
    ["read", "a", { thread: "1" }],
    ["read", "b", { thread: "2" }],
    ["contacts", "c"],
  ];
  const { c, ...others } = await run(await session.turn({ intent }), tools, calls);
  assert.match(String(c), /^Refused: contacts.read is outside this turn's intent/);
  assert.deepEqual(others, { a: "Thread 1 says hello.", b: "Thread 2 says hello." });
  assert.deepEqual(await leases(session), ["a released", "b released"]);
});

test("two calls with one id do not share a lease, and those without an id get one each", async () => {
  await using session = await open();
  const turn = await session.turn({ intent });
  for (const [id, expected] of [
    ["a", [true]],
    ["", [true, true]],
  ] as const) {
    const bothAsked = site.barrier(2);
    const worked: boolean[] = [];
    const use = plain(async () => {
      const asking = leaseFor(READ);
      await asking.then(bothAsked, bothAsked);
      return worked.push(await active(await asking));
    });
    await run(turn, { use }, [
      ["use", id],
      ["use", id],
    ]);
    assert.deepEqual(worked, expected);
  }
});

test("the id of a call that got no lease can be used again", async () => {
  await using session = await open();
  const turn = await session.turn({ intent: [{ type: "thread.read", args: { thread: "1" } }] });
  const { a } = await run(turn, { read }, [["read", "a", { thread: "2" }]], [["read", "a", { thread: "1" }]]);
  assert.equal(a, "Thread 1 says hello.");
});

test("the tools keep their types, in an agent too, and one without execute is left alone", async () => {
  await using session = await open();
  const manual = tool({ inputSchema: ofThread, outputSchema: z.string() });
  const tools = withLeases(await session.turn(), { read, manual });
  assert.equal(tools.manual, manual);
  const model = scripted([["read", "a", { thread: "1" }]]);
  const { steps } = await new ToolLoopAgent({ model, tools }).generate({ prompt: "Go." });
  const output: string | undefined = steps[0]?.staticToolResults[0]?.output;
  assert.equal(output, "Thread 1 says hello.");
});

test("no credential reaches the model, the steps or the callbacks", async () => {
  await using session = await open();
  const turn = await session.turn();
  const passwords: string[] = [];
  const login = async () =>
    passwords[passwords.push((await leaseFor({ action: "orders.read" })).password.reveal()) - 1];
  const tools = withLeases(turn, {
    returns: plain(async () => ({ password: await login() })),
    throws: plain(async () => Promise.reject(new Error(`cannot log in with ${(await login()) ?? ""}`))),
    whole: plain(() => leaseFor(READ)),
  });
  const model = scripted([
    ["returns", "a"],
    ["throws", "b"],
    ["whole", "c"],
  ]);
  const events: unknown[] = [];
  const { steps } = await generateText({
    ...loop,
    model,
    tools,
    onToolExecutionEnd: (event) => void events.push(event),
  });
  const { a, b, c } = told(model);
  assert.deepEqual([a, b], [{ password: "[redacted]" }, "ToolFailed: Error: cannot log in with [redacted]"]);
  assert.match(JSON.stringify(c), /"token":"\[redacted\]"/);
  const everything = inspect([steps, events, model.doGenerateCalls], { depth: null, maxStringLength: null });
  assert.deepEqual([events.length, passwords.length], [3, 2]);
  for (const secret of [...passwords, turn.token.reveal()]) assert.ok(!everything.includes(secret.slice(-20)));
  assert.deepEqual(await leases(session), ["a released", "b released", "c released"]);
});

test("a streaming tool keeps its lease to its last output, and each output is redacted", async () => {
  await using session = await open();
  const tools = withLeases(await session.turn({ intent }), {
    streams: plain(async function* () {
      yield "starting";
      const lease = await leaseFor(READ);
      yield `using ${lease.token.reveal()}`;
      yield await site.readThread("42", lease.token.reveal());
    }),
    breaks: plain(async function* () {
      const lease = await leaseFor(READ);
      yield "trying";
      throw new Error(lease.token.reveal());
    }),
    refused: plain(async function* () {
      yield (await leaseFor({ action: "contacts.read" })).id;
    }),
  });
  const model = scripted([
    ["streams", "a"],
    ["breaks", "b"],
    ["refused", "c"],
  ]);
  const outputs = [];
  for await (const part of streamText({ ...loop, model, tools }).stream) {
    if (part.type === "tool-result" && part.preliminary && part.toolCallId === "a") outputs.push(part.output);
  }
  assert.deepEqual(outputs, ["starting", "using [redacted]", "Thread 42 says hello."]);
  const { a, b, c } = told(model);
  assert.deepEqual([a, b], ["Thread 42 says hello.", "ToolFailed: Error: [redacted]"]);
  assert.match(String(c), /outside this turn's intent/);
  assert.deepEqual(await leases(session), ["a released", "b released"]);
});

test("a stream that is abandoned closes its tool, and releases its lease", async () => {
  await using session = await open();
  let closed = false;
  const { streams } = withLeases(await session.turn(), {
    streams: plain(async function* () {
      try {
        for (;;) yield await active(await leaseFor(READ));
      } finally {
        closed = true;
      }
    }),
  });
  const outputs = streams.execute({}, { toolCallId: "a", messages: [], context: {} }) as AsyncIterable<boolean>;
  for await (const alive of outputs) if (alive) break;
  assert.deepEqual([closed, await leases(session)], [true, ["a released"]]);
});

for (const streaming of [false, true]) {
  test(`an abort releases the lease of a tool that goes on, in ${streaming ? "streamText" : "generateText"}`, async () => {
    await using session = await open();
    const [held, goOn, later] = [deferred<Lease>(), deferred(), deferred<unknown>()];
    const stubborn = async () => {
      held.resolve(await leaseFor(READ));
      await goOn.promise;
      later.resolve(await failure(leaseFor({ action: "orders.read" })));
    };
    const streams = async function* () {
      yield;
      await stubborn();
    };
    const controller = new AbortController();
    const tools = withLeases(await session.turn(), { stubborn: plain(streaming ? streams : stubborn) });
    const options = { ...loop, model: scripted([["stubborn", "a"]]), tools, abortSignal: controller.signal };
    const running = Promise.allSettled([streaming ? streamText(options).consumeStream() : generateText(options)]);
    const lease = await held.promise;
    assert.ok(await active(lease));
    controller.abort();
    await eventually(async () => !(await active(lease)));
    goOn.resolve();
    assert.equal(await later.promise, controller.signal.reason);
    await running;
    assert.deepEqual(await leases(session), ["a released"]);
  });
}

test("a tool that has ended leaves no request behind, and gets no more leases", async () => {
  const waits = deferred();
  await using session = await open({}, { onApproval: () => waits.resolve() });
  const goOn = deferred();
  let left: Promise<unknown>[] = [];
  const hasty = plain(async () => {
    left = [failure(leaseFor(FORWARD)), failure(goOn.promise.then(() => leaseFor(READ)))];
    await waits.promise;
    return Promise.any([leaseFor({ action: "contacts.read" }), leaseFor({ action: "wiki.read" })]);
  });
  const { a } = await run(await session.turn({ intent }), { hasty }, [["hasty", "a"]]);
  assert.match(String(a), /^Refused: contacts.read is outside/);
  goOn.resolve();
  for (const error of await Promise.all(left)) assert.match(String(error), /this tool call has ended/);
  assert.deepEqual(await leases(session), []);
});

for (const bearer of [false, true]) {
  test(`one tool call gets one lease for an action, ${bearer ? "as a bearer" : "with a key"}`, async () => {
    await using session = await open({}, { bearer });
    const twice = plain(async () => {
      const [first, second] = await Promise.all([leaseFor(READ), leaseFor(READ)]);
      return first.id === second.id && active(second);
    });
    const turn = await session.turn();
    assert.deepEqual(await run(turn, { twice }, [["twice", "a"]]), { a: true });
    assert.match(String((await run(turn, { twice }, [["twice", "a"]])).a), /may have taken effect/);
    assert.deepEqual(await leases(session), ["a released"]);
  });
}

test("long ids get a lease each", async () => {
  await using session = await open();
  const calls = ["1", "2"].map((thread): Asked => ["read", "é".repeat(100) + thread, { thread }]);
  const results = await run(await session.turn(), { read }, calls);
  assert.deepEqual(Object.values(results), ["Thread 1 says hello.", "Thread 2 says hello."]);
});

test("a tool waits for consent and approval, and the model reads a no", async () => {
  const asked: string[] = [];
  const onApproval = (call: Call, id: string) => call.action === FORWARD.action && site.decide(call, id);
  await using session = await open(
    {
      scope: [{ type: "thread.read", ask: true }, { type: "thread.forward" }],
      onAsk: ({ call_id, args }) => (asked.push(call_id), args.thread === "1" ? "once" : "no"),
    },
    { onApproval },
  );
  const forward = plain(async () => active(await leaseFor(FORWARD)));
  const calls: Asked[] = [
    ["read", "a", { thread: "1" }],
    ["read", "b", { thread: "2" }],
    ["forward", "c"],
  ];
  const { a, b, c } = await run(await session.turn(), { read, forward }, calls);
  assert.deepEqual([a, c, asked.sort()], ["Thread 1 says hello.", true, ["a", "b"]]);
  assert.match(String(b), /said no/);
});

test("a tool that starts a sub-agent keeps its calls apart from that one's", async () => {
  await using session = await open();
  const turn = await session.turn();
  const delegate = plain(async () => {
    const options = {
      agentToken: await site.agent("helper"),
      task: "a part",
      scope: [{ type: READ.action, args: READ.args }],
    };
    const calls: Asked[] = [
      ["read", "x", { thread: "42" }],
      ["read", "y", { thread: "7" }],
    ];
    const results = await turn.child(options, (child) => child.turn((inner) => run(inner, { read }, calls)));
    return [
      results.x,
      String(results.y).includes("scope"),
      await active(await leaseFor({ ...READ, args: { thread: "7" } })),
    ];
  });
  assert.deepEqual(await run(turn, { delegate }, [["delegate", "a"]]), { a: ["Thread 42 says hello.", true, true] });
});

test("a mistake in the wiring is named", async () => {
  await using session = await open();
  const opening = session.turn();
  await assert.rejects(leaseFor(READ), /pass the tools through withLeases/);
  assert.throws(() => withLeases(opening as never, { read }), /takes a turn/);
  const turn = await opening;
  assert.throws(() => withLeases(turn, read as never), /tools by name/);
});

test("a link to connect reaches the model and the front end", async () => {
  await using session = await open();
  const model = scripted([["tickets", "a"]]);
  const tools = withLeases(await session.turn(), { tickets: plain(() => leaseFor({ action: "tracker.read" })) });
  const { steps } = await generateText({ ...loop, model, tools });
  assert.ok(String(told(model).a).includes(` ${site.connectUrl("alice")} `));
  const error = steps[0]?.content.find((part) => part.type === "tool-error")?.error;
  assert.ok(error instanceof Refused);
  assert.equal(error.connectUrl, site.connectUrl("alice"));
});
