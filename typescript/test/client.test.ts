import assert from "node:assert/strict";
import { generateKeyPair } from "node:crypto";
import { getEventListeners } from "node:events";
import { mkdtemp, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { promisify } from "node:util";

import { decodeJwt } from "jose";

import * as exported from "jit-issuer";
import { type Call, Client, Key, type Lease, type Session, Signer, turnFromEnvironment } from "jit-issuer";

import * as site from "./site.js";
import { active, deferred, eventually, failure, FORWARD, leases, open, READ, reason, urls } from "./site.js";

async function tempDir(t: TestContext): Promise<string> {
  const dir = await mkdtemp(join(tmpdir(), "jit-issuer-"));
  t.after(() => rm(dir, { recursive: true }));
  return dir;
}

test("the installed package exports these, and hides its files", async () => {
  assert.match(import.meta.resolve("jit-issuer"), /node_modules\/jit-issuer\/dist/);
  const names = "Client IssuerError Key NotEnded Refused Secret Signer Unreachable turnFromEnvironment";
  assert.equal(Object.keys(exported).join(" "), names);
  assert.equal(Object.keys(await import("jit-issuer/ai")).join(" "), "ToolFailed leaseFor withLeases");
  assert.throws(() => import.meta.resolve("jit-issuer/dist/transport.js"), /not defined by "exports"/);
});

test("await using ends each thing with its block, though that throws", async () => {
  let ended!: Session, lease!: Lease, sibling!: Lease, last!: Lease;
  await assert.rejects(async () => {
    await using session = (ended = await open());
    await assert.rejects(async () => {
      await using turn = await session.turn();
      sibling = await turn.lease(READ);
      await assert.rejects(async () => {
        await using held = (lease = await turn.lease(READ));
        assert.ok(await active(held));
        throw new RangeError();
      }, RangeError);
      assert.deepEqual([await active(lease), await active(sibling)], [false, true]);
      throw new RangeError();
    }, RangeError);
    assert.ok(!(await active(sibling)));
    last = await (await session.turn()).lease(READ);
    assert.ok(await active(last));
    throw new RangeError();
  }, RangeError);
  assert.ok(!(await active(last)));
  assert.equal((await ended.status()).state, "ended");
});

test("a callback ends what it was given, whether it returns or throws", async () => {
  const options = { ...(await site.identities()), task: "a test" };
  const session = await new Client(urls.issuer).session(options, async (session) => {
    const sibling = await session.turn(async (turn) => {
      const kept = await turn.lease({ ...READ, callId: "kept" });
      assert.equal(await turn.lease({ ...READ, callId: "returns" }, active), true);
      const thrown = new RangeError();
      assert.equal(await failure(turn.lease({ ...READ, callId: "throws" }, () => Promise.reject(thrown))), thrown);
      assert.deepEqual(await leases(session), ["kept live", "returns released", "throws released"]);
      return kept;
    });
    assert.ok(!(await active(sibling)));
    assert.equal((await session.status()).state, "active");
    return session;
  });
  assert.equal((await session.status()).state, "ended");
});

test("an abort ends a lease, a turn or a session while its holder still runs", async () => {
  const [ofSession, ofTurn, ofLease] = [new AbortController(), new AbortController(), new AbortController()];
  const session = await open({ signal: ofSession.signal });
  const turn = await session.turn({ signal: ofTurn.signal });
  const sibling = await turn.lease(READ);
  await turn.lease({ ...READ, signal: ofLease.signal }, async (lease) => {
    assert.ok(await active(lease));
    ofLease.abort();
    await eventually(async () => !(await active(lease)));
  });
  assert.ok(await active(sibling));
  assert.equal(await failure(turn.lease({ ...READ, signal: ofLease.signal })), ofLease.signal.reason);
  assert.equal((await leases(session)).length, 2);

  ofTurn.abort();
  await eventually(async () => !(await active(sibling)));
  assert.equal(await failure(turn.lease(READ)), ofTurn.signal.reason);
  const last = await (await session.turn()).lease(READ);
  ofSession.abort();
  await eventually(async () => !(await active(last)));
  assert.equal((await session.status()).state, "ended");
});

test("a timeout that only the lease refers to survives the garbage collector", async () => {
  await using session = await open();
  const lease = await (await session.turn()).lease({ ...READ, signal: AbortSignal.timeout(4000) });
  await eventually(async () => {
    (gc ?? assert.fail("run node with --expose-gc"))();
    return !(await active(lease));
  });
});

test("many calls can share a signal", async (t) => {
  const warn = t.mock.method(process, "emitWarning");
  const { signal } = new AbortController();
  await using session = await open({ signal });
  const turn = await session.turn({ signal });
  const together = site.barrier(12);
  await Promise.all(Array.from({ length: 12 }, () => turn.lease({ ...READ, signal }, together)));
  assert.deepEqual([warn.mock.callCount(), getEventListeners(signal, "abort")], [0, []]);
});

test("one call gets one lease", async () => {
  await using session = await open();
  const turn = await session.turn();
  const first = await turn.lease({ ...READ, callId: "c", ttl: "40s" });
  assert.ok(first.expiresAt.getTime() <= Date.now() + 40_000);
  assert.equal((await turn.lease({ ...READ, callId: "c" })).id, first.id);
  await first.release();
  assert.equal(await reason(turn.lease({ ...READ, callId: "c" })), "already_used");
  assert.notEqual((await turn.lease(READ)).id, first.id);
});

test("scope, intent, budgets and policy", async () => {
  await using session = await open({ scope: [{ type: "thread.read" }, { type: "wiki.read" }] });
  assert.equal(await reason((await session.turn({ intent: [] })).lease(READ)), "outside_intent");
  const turn = await session.turn({ intent: [{ type: "thread.read", max_calls: 1 }] });
  assert.deepEqual(
    (await turn.actions()).map(({ name }) => name),
    ["thread.read"],
  );
  assert.equal(await reason(turn.lease({ action: "contacts.read" })), "outside_scope");
  const thread = 'é "&=+ %41';
  await turn.lease({ ...READ, args: { thread } }, (lease) => site.readThread(thread, lease.token.reveal()));
  assert.equal(await reason(turn.lease(READ)), "budget_spent");
  await using sales = await open(await site.identities("sales"));
  assert.equal(await reason((await sales.turn()).lease(READ)), "policy_denied");
});

test("a slip that would allow more than was meant is refused", async () => {
  await assert.rejects(open({ scopes: [] } as object), /no option scopes/);
  await assert.rejects(open({ principalToken: undefined }), /principalToken must be a string/);
  await using session = await open();
  await assert.rejects(session.turn({ intents: [] } as object), /no option intents/);
  const args = { thread: undefined as unknown as string };
  await assert.rejects(session.turn({ intent: [{ type: "thread.read", args }] }), /thread of thread.read is undefined/);
  assert.equal(await reason(session.turn({ intent: null as never })), "invalid_request");
  await assert.rejects((await session.turn()).lease("thread.read" as never), /as an object/);
  assert.equal((await session.status()).turn, 1);
});

test("children only narrow, and end with the turn", async () => {
  await using session = await open();
  const turn = await session.turn();
  const agentToken = await site.agent("helper");
  const part = (thread: string) => ({ agentToken, task: "a part", scope: [{ type: "thread.read", args: { thread } }] });
  const survivor = await (await turn.child(part("7"))).turn();
  const kept = await survivor.lease({ ...READ, args: { thread: "7" } });
  assert.deepEqual((await site.introspect(kept.token.reveal())).act, {
    sub: "bots:helper",
    act: { sub: "bots:mailbot" },
  });
  assert.equal(await reason(survivor.lease(READ)), "outside_scope");
  await Promise.all(
    ["1", "2", "3"].map(async (thread) => {
      const lease = await turn.child(part(thread), async (child) => {
        const held = await (await child.turn()).lease({ ...READ, args: { thread } });
        assert.ok(await active(held));
        return held;
      });
      assert.ok(!(await active(lease)));
    }),
  );
  assert.ok(await active(kept));
  await turn.end();
  assert.ok(!(await active(kept)));
});

test("three holders", async () => {
  const [front, loop, sandbox] = [new Client(urls.issuer), new Client(urls.issuer), new Client(urls.issuer)];
  await using session = await front.session({ ...(await site.identities()), task: "a test" });
  const handed = await session.turn({ holder: await loop.thumbprint() });
  assert.equal(await reason(handed.lease(READ)), "invalid_dpop_proof");
  const turn = loop.resumeTurn(handed.token);
  const call = { ...READ, holder: await sandbox.thumbprint() };
  const actionToken = await turn.actionToken(call);
  assert.equal(await reason(loop.redeem({ actionToken })), "invalid_dpop_proof");
  const lease = await sandbox.redeem({ actionToken }, async (held) => ((await active(held)) ? held : assert.fail()));
  const kept = await sandbox.redeem({ actionToken: await turn.actionToken(call) });
  assert.deepEqual([await active(lease), await active(kept)], [false, true]);
  await handed.end();
  assert.ok(!(await active(kept)));
  for (const wrong of [session.token, actionToken, kept.token, "a.b.c", "", `${handed.token.reveal()}\nx`]) {
    assert.throws(() => loop.resumeTurn(wrong), /not one of the issuer's turn tokens/);
  }
  const resumed = front.resumeSession(session.token);
  const numbers = [(await resumed.turn()).number, (await resumed.turn()).number, (await session.turn()).number];
  assert.deepEqual(numbers, [2, 3, 4]);
  const atOnce = await Promise.all([session.turn(), session.turn()]);
  assert.deepEqual(atOnce.map(({ number }) => number).sort(), [5, 6]);
});

for (const bearer of [false, true]) {
  test(`a turn from the environment, ${bearer ? "as a bearer" : "with a key"}`, async (t) => {
    const dir = await tempDir(t);
    const [key, keyFile, tokenFile] = [await Key.generate(), join(dir, "key"), join(dir, "token")];
    await using session = await open({}, { bearer });
    const { token } = await session.turn({ holder: bearer ? undefined : key.thumbprint });
    await writeFile(tokenFile, `\ufeff${token.reveal()}\r\n`);
    Object.assign(process.env, { ISSUER_URL: `${urls.issuer}/`, ISSUER_TURN_TOKEN_FILE: "", ISSUER_KEY_FILE: "" });
    await assert.rejects(turnFromEnvironment(), /ISSUER_TURN_TOKEN_FILE is not set/);
    process.env.ISSUER_TURN_TOKEN_FILE = tokenFile;
    if (!bearer) {
      await assert.rejects(turnFromEnvironment(), /set ISSUER_KEY_FILE/);
      await key.save(keyFile);
      await assert.rejects(key.save(keyFile), /EEXIST/);
      assert.equal((await stat(keyFile)).mode & 0o777, 0o600);
      await writeFile(keyFile, `\ufeff${(await readFile(keyFile, "utf8")).replaceAll("\n", "\r\n")}`);
      process.env.ISSUER_KEY_FILE = keyFile;
    }
    const turn = await turnFromEnvironment();
    const lease = await turn.lease(READ);
    assert.ok(await active(lease));
    assert.equal((await turn.end()).leases[0]?.state, "ended");
    assert.ok(!(await active(lease)));
  });
}

test("every kind of key is accepted, and named as the server names it", async (t) => {
  const generate = promisify(generateKeyPair);
  await using session = await open();
  const pairs = [
    generate("ec", { namedCurve: "P-384" }),
    generate("ed25519"),
    generate("rsa", { modulusLength: 2048 }),
  ];
  for (const { privateKey, publicKey } of await Promise.all(pairs)) {
    const key = await Key.from(privateKey);
    const { token } = await session.turn({ holder: key.thumbprint });
    assert.ok(await new Client(urls.issuer, { key }).resumeTurn(token).lease(READ, active));
    await assert.rejects(Key.from(publicKey), /must be private/);
  }
  const { privateKey } = await generate("ec", { namedCurve: "P-521" });
  await assert.rejects(Key.from(privateKey), /P-256/);
  const locked = join(await tempDir(t), "locked");
  await writeFile(
    locked,
    privateKey.export({ type: "pkcs8", format: "pem", cipher: "aes-128-cbc", passphrase: "word" }),
  );
  for (const path of [locked, join(site.folder, "key.json")])
    await assert.rejects(Key.load(path), /private key in PEM/);
  assert.deepEqual(
    JSON.parse((await Key.load(join(site.folder, "key.pem"))).jwks()),
    JSON.parse(site.read("key.json")),
  );
});

test("more claims cannot replace the signer's own", async () => {
  const signer = new Signer(await Key.generate(), "urn:example:users", "issuer");
  assert.equal(decodeJwt((await signer.token("alice", { claims: { tenant: 42 } })).reveal()).tenant, 42);
  await assert.rejects(signer.token("alice", { claims: { sub: "bob" } }), /sets the claim sub itself/);
  await assert.rejects(signer.token(""), /needs an issuer, an audience and a subject/);
});

test("approvals", async () => {
  const asked: Call[] = [];
  await using session = await open({}, { onApproval: (call, id) => asked.push(call) && site.decide(call, id) });
  const turn = await session.turn();
  assert.ok(await turn.lease({ ...FORWARD, callId: "yes" }, active));
  assert.equal(await reason(turn.lease({ ...FORWARD, args: { thread: "13" }, callId: "no" })), "approval_denied");
  assert.deepEqual(asked, [
    { ...FORWARD, id: "yes" },
    { ...FORWARD, args: { thread: "13" }, id: "no" },
  ]);
});

test("a wait for approval can be aborted, and taken up again", async () => {
  let asked = deferred<[Call, string]>();
  await using session = await open({}, { onApproval: (...told) => asked.resolve(told) });
  const turn = await session.turn();
  const controller = new AbortController();
  const aborted = failure(turn.lease({ ...FORWARD, callId: "c", signal: controller.signal }));
  const first = await asked.promise;
  assert.deepEqual(await leases(session), []);
  controller.abort();
  assert.equal(await aborted, controller.signal.reason);
  asked = deferred();
  const waiting = turn.lease({ ...FORWARD, callId: "c" });
  assert.deepEqual(await asked.promise, first);
  await site.decide(...first);
  assert.ok(await active(await waiting));
});

// The backend wiki has no introspection, so its credentials outlive their leases. Those of mail do not.
for (const [action, outlives] of Object.entries({ "wiki.read": true, "contacts.read": false })) {
  test(`a lease of ${action} ends with ${outlives ? "a" : "no"} caveat`, async () => {
    const session = await open();
    const lease = await session.turn((turn) => turn.lease({ action }, (held) => held));
    assert.equal(Boolean(lease.caveat), outlives);
    const { conflictingLeases } = await session.turn({ seen: ["embargoed"] });
    assert.deepEqual(
      conflictingLeases.map(({ lease_id }) => lease_id),
      outlives ? [lease.id] : [],
    );
    const receipt = await session.complete();
    assert.deepEqual([receipt.settled, receipt.all_dead, receipt.leases[0]?.caveat], [true, !outlives, lease.caveat]);
  });
}

test("bad settings of a client", async () => {
  for (const [url, fault] of Object.entries({
    "": /not a URL/,
    "localhost:8400": /not a URL/,
    "https://a:b@example.com": /password/,
    "https://example.com?a": /query/,
    "http://example.com": /plain HTTP/,
    "http://127.example.com": /plain HTTP/,
  })) {
    assert.throws(() => new Client(url), fault);
  }
  assert.ok(await new Client("http://example.com", { allowPlainHttp: true }).thumbprint());
  const key = await Key.generate();
  assert.throws(() => new Client(urls.issuer, { key, bearer: true }), /not both/);
});
