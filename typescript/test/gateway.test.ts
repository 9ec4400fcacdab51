/** A gateway that has dpop set for api.read and api.write, and not for api.browse. */

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";

import { Client, Refused } from "jit-issuer";

import { connectUrl, failure, identities, open, urls } from "./site.js";

const gateway = `${urls.issuer}/gateway/api`;
const POST = { method: "POST", headers: { "Content-Type": "application/json" }, body: '{"a":1}' };

async function outcome(request: Promise<Response>): Promise<string> {
  const reply = await request;
  const text = await reply.text();
  return reply.headers.get("Gateway-Refusal") ?? text;
}

test("each request is signed until the release, and the token alone is useless", async () => {
  await using session = await open();
  const turn = await session.turn();
  const [lease, sibling] = [await turn.lease({ action: "api.read" }), await turn.lease({ action: "api.read" })];
  const { fetch: signed, url } = lease;
  const address = `${url}/v1/models/é x?to=1#top`;
  for (const input of [
    address,
    new URL(address),
    new Request(address, { headers: { Authorization: "an SDK's own" } }),
  ]) {
    assert.equal(await outcome(signed(input)), "model é x");
  }
  assert.equal(await outcome(signed(`${url}/v1/echo`, POST)), "outside_grant");
  const stolen = { Authorization: `Bearer ${lease.token.reveal()}` };
  assert.equal(await outcome(fetch(address, { headers: stolen })), "invalid_dpop_proof");
  await lease.release();
  assert.equal((await signed(address)).status, 401);
  assert.equal(await outcome(sibling.fetch(address)), "model é x");
});

test("the holder of an action token signs with its own key", async () => {
  await using session = await open();
  const sandbox = new Client(urls.issuer);
  const actionToken = await (
    await session.turn()
  ).actionToken({ action: "api.read", holder: await sandbox.thumbprint() });
  await using lease = await sandbox.redeem({ actionToken });
  assert.equal(await outcome(lease.fetch(`${gateway}/v1/models/a`)), "model a");
});

test("a reply streams, and can be aborted", async () => {
  await using session = await open();
  const lease = await (await session.turn()).lease({ action: "api.read" });
  const controller = new AbortController();
  const { body } = await lease.fetch(`${gateway}/v1/events`, { signal: controller.signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader() ?? assert.fail();
  assert.equal((await reader.read()).value, "first\n");
  controller.abort();
  await assert.rejects(reader.read(), { name: "AbortError" });
});

test("a redirect inside the gateway is followed as fetch would follow it", async () => {
  await using session = await open();
  const { fetch: signed } = await (await session.turn()).lease({ action: "api.write" });
  const redirect = (status: number) => `${gateway}/v1/redirect/${status}?to=../echo`;
  assert.equal(await outcome(signed(redirect(307), POST)), POST.body);
  assert.equal(await outcome(signed(new Request(redirect(308), POST))), POST.body);
  for (const status of [302, 303]) assert.equal(await outcome(signed(redirect(status), POST)), "outside_grant"); // As a GET.
  assert.equal((await signed(redirect(307), { ...POST, redirect: "manual" })).status, 307);
  await assert.rejects(signed(redirect(307), { ...POST, redirect: "error" }), /is a redirect/);
  await assert.rejects(signed(`${gateway}/v1/redirect/307?to=%23again`, POST), /more than 20 redirects/);
  const streamed = () => ({ ...POST, body: Readable.from([Buffer.from(POST.body)]), duplex: "half" as const });
  assert.equal(await outcome(signed(`${gateway}/v1/echo`, streamed())), POST.body);
  await assert.rejects(signed(redirect(307), streamed()), /stream cannot follow/);
});

for (const action of ["api.read", "api.browse"]) {
  test(`nothing is sent outside the URL of ${action}`, async () => {
    await using session = await open();
    const lease = await (await session.turn()).lease({ action });
    assert.equal(await outcome(lease.fetch(`${gateway}/v1/redirect/302`)), "model small");
    for (const outside of [
      `${urls.bystander}/gateway/api/v1`,
      `${urls.issuer}/healthz`,
      gateway.replace("http", "https"),
      ...["2/v1", "/../../healthz", "/%2e%2e/x", "/..%2fx", "/..;/x", "/%ff%2f..%5cx"].map((path) => gateway + path),
    ]) {
      await assert.rejects(lease.fetch(outside), /is outside/);
      await assert.rejects(lease.fetch(`${gateway}/v1/redirect/302?to=${encodeURIComponent(outside)}`), /is outside/);
    }
    assert.equal(await outcome(fetch(`${urls.bystander}/count`)), "0");
  });
}

test("a lease that cannot fetch says why", async () => {
  await using session = await open({}, { bearer: true });
  const turn = await session.turn();
  await assert.rejects((await turn.lease({ action: "orders.read" })).fetch(gateway), /no token for an HTTP service/);
  await assert.rejects((await turn.lease({ action: "api.read" })).fetch(gateway), /take the lease with a key/);
});

test("an account that needs connecting gives its link", async () => {
  await using session = await open();
  const turn = await session.turn({ intent: [{ type: "tracker.read" }] });
  for (const [action, reason, link] of [
    ["tracker.read", "account_not_connected", connectUrl("alice")],
    ["api.read", "outside_intent", undefined],
  ] as const) {
    const error = await failure(turn.lease({ action }));
    assert.ok(error instanceof Refused);
    assert.deepEqual([error.reason, error.connectUrl], [reason, link]);
  }
  for (const [name, status, link] of [
    ["bob", 200, null],
    ["carol", 403, connectUrl("carol")],
  ] as const) {
    await using theirs = await open(await identities("support", name));
    const lease = await (await theirs.turn()).lease({ action: "tracker.read" });
    const reply = await lease.fetch(`${lease.url}/v1/models/small`);
    assert.deepEqual([reply.status, reply.headers.get("Gateway-Connect-Url")], [status, link]);
  }
});
