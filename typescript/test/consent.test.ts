/** The principal's consent, by a callback and by a front end that polls. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { type Answer, type Call, Client, type Question } from "jit-issuer";

import { active, agent, barrier, decide, deferred, failure, FORWARD, leases, never, open, READ, urls } from "./site.js";

const scope = [{ type: "thread.read", ask: true }, { type: "thread.forward", ask: true }, { type: "orders.read" }];

test("onAsk answers for the session and its children", async () => {
  const answers: Answer[] = ["no", "once", "turn"];
  const asked: Question[] = [];
  await using session = await open({ scope, onAsk: (question) => answers[asked.push(question) - 1] ?? assert.fail() });
  const turn = await session.turn();
  await assert.rejects(turn.lease({ ...READ, command: `mail \udcff${"é".repeat(1000)}`, toolCallId: "t1" }), /said no/);
  const child = await (await turn.child({ agentToken: await agent("sub"), task: "a part" })).turn();
  for (const asker of [turn, child, turn]) {
    await using lease = await asker.lease(READ);
    assert.ok(lease.consented && (await active(lease)));
  }
  assert.ok(!(await turn.lease({ action: "orders.read" })).consented);
  await assert.rejects(session.turn({ holder: await new Client(urls.issuer).thumbprint() }), /onAsk cannot serve/);
  assert.deepEqual(
    asked.map(({ agent }) => agent),
    ["bots:mailbot", "bots:mailbot", "bots:sub"],
  );
  assert.deepEqual(asked[0]?.agent_says, { command: `mail \ufffd${"é".repeat(506)}…`, tool_call_id: "t1" });
});

test("parallel calls are settled by one yes for the turn", async () => {
  let asked = 0;
  await using session = await open({ scope, onAsk: () => (++asked, "turn") }, { onApproval: barrier(3) });
  const turn = await session.turn();
  assert.deepEqual(await Promise.all([1, 2, 3].map(() => turn.lease(READ, active))), [true, true, true]);
  assert.equal(asked, 1);
});

test("a callback that fails gives no yes, and blocks no later question", async () => {
  const results = [() => true as never, () => Promise.reject(new RangeError()), () => "once" as const];
  await using session = await open({ scope, onAsk: () => results.shift()?.() ?? assert.fail() });
  const turn = await session.turn();
  await assert.rejects(turn.lease(READ), /an answer is "no", "once" or "turn"/);
  await assert.rejects(turn.lease(READ), RangeError);
  assert.deepEqual(await leases(session), []);
  assert.ok(await turn.lease(READ, active));
});

test("aborting a turn stops the wait for a callback that never answers", async () => {
  const asking = deferred<AbortSignal>();
  let first = true;
  await using session = await open({ scope, onAsk: (_, signal) => (first ? (asking.resolve(signal), never) : "once") });
  const controller = new AbortController();
  const waiting = failure((await session.turn({ signal: controller.signal })).lease(READ));
  const signal = await asking.promise;
  assert.ok(!signal.aborted);
  controller.abort();
  assert.equal(await waiting, controller.signal.reason);
  assert.equal(signal.reason, controller.signal.reason);
  first = false;
  assert.ok(await (await session.turn()).lease(READ, active));
});

test("a call may need a consent and then an approval", async () => {
  const told = new Set<string>();
  const onApproval = (call: Call, id: string) => told.add(id).size === 2 && decide(call, id);
  await using session = await open({ scope, onAsk: () => "once" }, { onApproval });
  assert.ok(await (await session.turn()).lease(FORWARD, active));
  assert.equal(told.size, 2);
});

test("a front end polls, answers and withdraws", async () => {
  const loop = new Client(urls.issuer);
  await using session = await open({ scope });
  const turn = loop.resumeTurn((await session.turn({ holder: await loop.thumbprint() })).token);
  const next = async () => (await session.questions({ wait: "1m" }))[0]?.id ?? assert.fail();
  assert.deepEqual(await session.questions(), []);
  const call = turn.lease(READ);
  let id = await next();
  await session.answer(id, "turn");
  const lease = await call;
  await session.withdraw(id);
  assert.ok(await active(lease));

  const refused = failure(turn.lease(READ));
  id = await next();
  await session.withdraw(id);
  assert.match(String(await refused), /withdrew/);
  await assert.rejects(session.answer(id, "once"), /cancelled already/);
  await assert.rejects(session.questions({ wait: "1m", signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
});
