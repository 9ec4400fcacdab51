/** Retries and aborts, through a proxy that spoils chosen requests to the real server. */

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { syncBuiltinESMExports } from "node:module";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { after, mock, test } from "node:test";
import timers from "node:timers/promises";

import { Client, NotEnded, Refused, type SessionOptions, Unreachable } from "jit-issuer";
import { leaseFor } from "jit-issuer/ai";

import { active, failure, identities, never, open, READ, reason, urls } from "./site.js";
import { runTool } from "./tool.js";

/**
 * "lost" drops the server's reply. "page", "empty" and "moved" answer as other servers would, and any other text is a
 * refusal's reason. A function runs before the server's reply is passed on.
 */
const faults: (string | (() => unknown))[] = [];

const proxy = createServer((from, to) => {
  const fault = faults.shift() ?? (() => undefined);
  if (fault === "page") to.writeHead(503).end("<html>");
  else if (fault === "empty") to.end("{}");
  else if (fault === "moved") to.writeHead(307, { Location: urls.bystander }).end();
  else if (typeof fault === "string" && fault !== "lost")
    to.writeHead(503, { "Retry-After": 7 }).end(JSON.stringify({ reason: fault }));
  else {
    const onward = request(urls.issuer + (from.url ?? ""), { method: from.method, headers: from.headers }, (reply) => {
      void buffer(reply).then(async (body) => {
        if (typeof fault === "string") return to.destroy();
        await fault();
        return to.writeHead(reply.statusCode ?? 0).end(body);
      });
    });
    from.pipe(onward);
  }
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
after(() => proxy.close().closeAllConnections());
const proxyUrl = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;

const pauses = mock.method(timers, "setTimeout", () => Promise.resolve());
syncBuiltinESMExports();

async function start(bearer = false, options: Partial<SessionOptions> = {}) {
  const session = await open(options, {
    bearer,
    fetch: (url, init) => fetch((url as string).replace(urls.issuer, proxyUrl), init),
  });
  const states = async () => {
    assert.deepEqual(faults, []);
    return (await session.status()).leases.map(({ state }) => state);
  };
  return { session, states };
}

const thrice = (fault: string) => [fault, fault, fault];

for (const [bearer, given, outcome, left] of [
  [false, ["lost", "lost"], "granted", ["active"]],
  [false, ["overloaded", "rate_limited"], "granted", ["active"]],
  [false, [...thrice("in_progress"), ...thrice("in_progress")], "granted", ["active"]],
  [false, ["unavailable", "page"], "granted", ["active"]],
  [false, thrice("overloaded"), "overloaded", []],
  [false, ["backend_unavailable"], "backend_unavailable", []],
  [false, ["page", "empty", "moved"], "unreachable", []],
  [true, ["lost"], "unreachable", ["active"]],
  [true, ["unavailable"], "unavailable", []],
] as const) {
  test(`${bearer ? "a bearer's" : "an"} exchange that meets ${given.join(", ")} ends as ${outcome}`, async () => {
    const { session, states } = await start(bearer);
    const turn = await session.turn();
    faults.push(...given);
    const got = await turn.lease(READ).then(
      async (lease) => (await active(lease)) && "granted",
      (error: unknown) => (error instanceof Refused ? error.reason : error instanceof Unreachable && "unreachable"),
    );
    assert.deepEqual([got, await states()], [outcome, left]);
    assert.equal(await (await fetch(`${urls.bystander}/count`)).text(), "0");
  });
}

test("a busy issuer is given a second, and its Retry-After is passed on", async () => {
  const turn = await (await start()).session.turn();
  pauses.mock.resetCalls();
  faults.push(...thrice("overloaded"));
  await assert.rejects(turn.lease(READ), { reason: "overloaded", retryAfter: 7 });
  assert.deepEqual(
    pauses.mock.calls.map((call) => call.arguments[0]),
    [1000, 1000],
  );
});

test("a lost reply opens no second turn or session", async () => {
  const { session } = await start();
  faults.push("lost");
  assert.equal((await session.turn()).number, 1);
  faults.push("lost");
  await assert.rejects(start(), Unreachable);
});

test("a request for a turn that another overtakes gets a turn of its own", async () => {
  const meanwhile: (() => Promise<unknown>)[] = [];
  const late: typeof fetch = async (url, init) => {
    await meanwhile.shift()?.();
    return fetch(url, init);
  };
  await using session = await open({}, { fetch: late });
  const numbers: number[] = [];
  const openTurn = async () => {
    const { number } = await session.turn();
    numbers.push(number);
  };
  meanwhile.push(openTurn);
  await openTurn();
  assert.deepEqual(numbers, [1, 2]);
});

test("what an aborted request has opened is ended before it rejects", async () => {
  const { session, states } = await start();
  const abortedInFlight = async (ask: (signal: AbortSignal) => Promise<unknown>) => {
    const controller = new AbortController();
    faults.push(() => controller.abort());
    assert.equal(await failure(ask(controller.signal)), controller.signal.reason);
  };
  const turn = await session.turn();
  await abortedInFlight((signal) => turn.lease({ ...READ, signal }, () => assert.fail("the callback ran")));
  assert.deepEqual(await states(), ["ended"]);
  await abortedInFlight((signal) => session.turn({ signal }));
  const status = await session.status();
  assert.deepEqual([status.turn, status.turn_open], [2, false]);
});

test("an aborted request does not wait for ever for its reply", async () => {
  const turn = await (await start()).session.turn();
  const controller = new AbortController();
  faults.push(() => (controller.abort(), never));
  assert.equal(await failure(turn.lease({ ...READ, signal: controller.signal })), controller.signal.reason);
});

test("a failed release is reported, and hides nothing", async (t) => {
  const warn = t.mock.method(process, "emitWarning", () => undefined);
  const turn = await (await start()).session.turn();
  const breakRelease = () => faults.push(...thrice("page"));
  await turn.lease(READ, () => faults.push("still_revoking"));
  await assert.rejects(turn.lease(READ, breakRelease), NotEnded);

  const lease = await turn.lease(READ);
  breakRelease();
  await assert.rejects(lease[Symbol.asyncDispose](), NotEnded);
  assert.ok(await active(lease));
  await lease[Symbol.asyncDispose]();
  assert.ok(!(await active(lease)));
  assert.equal(warn.mock.callCount(), 0);

  await assert.rejects(
    turn.lease(READ, () => (breakRelease(), Promise.reject(new RangeError()))),
    RangeError,
  );
  assert.equal(await runTool(turn, async () => (await leaseFor(READ), breakRelease(), "done")), "done");
  assert.deepEqual(
    warn.mock.calls.map((call) => call.arguments[0] instanceof NotEnded),
    [true, true],
  );
});

test("an unreachable issuer stops a tool with a sentence", async () => {
  const turn = await (await start()).session.turn();
  faults.push(...thrice("page"));
  await assert.rejects(
    runTool(turn, () => leaseFor(READ)),
    /cannot be reached. Try this tool again later/,
  );
  assert.equal(await runTool(turn, async () => active(await leaseFor(READ))), true);
});

test("a session outwaits a revocation, and an end outwaits a rate", async () => {
  faults.push("blocked");
  assert.equal(await reason(start()), "blocked");
  faults.push("in_progress");
  const { session } = await start();
  faults.push("rate_limited");
  assert.ok((await session.complete()).all_dead);
  assert.deepEqual(faults, []);
});

test("a receipt with the status 202 is not settled", async () => {
  const pending: typeof fetch = async (url, init) => {
    const reply = await fetch(url, init);
    return reply.url.endsWith("/complete") ? new Response(reply.body, { status: 202 }) : reply;
  };
  const receipt = await (await open({}, { fetch: pending })).complete();
  assert.deepEqual([receipt.settled, receipt.all_dead, receipt.all_dead_by !== null], [false, false, true]);
});

test("a certificate is checked, and the cause is named", async () => {
  const opening = new Client(urls.stranger).session({ ...(await identities()), task: "a test" });
  await assert.rejects(opening, { name: "Unreachable", message: /self-signed certificate/ });
});
