import assert from "node:assert/strict";
import { test } from "node:test";
import { format, inspect } from "node:util";

import { Client, Key, type Lease, Secret } from "jit-issuer";
import { leaseFor, ToolFailed } from "jit-issuer/ai";

import { failure, identities, open, urls } from "./site.js";
import { runTool } from "./tool.js";

const LOGIN = { action: "orders.read" };

/** Returns a value in each way that a log, a debugger or a checkpoint might show it. */
function shown(value: unknown): string {
  const everything = { depth: null, showHidden: true, getters: true, maxStringLength: null };
  const texts = [format("%s %o %O %j", value, value, value, value), String(value), JSON.stringify([value])];
  return [...texts, inspect(value, everything), inspect(value, { ...everything, customInspect: false })].join("\n");
}

/** The end of a password is letters and digits, which no printer escapes. */
const tail = (secret: Secret) => secret.reveal().slice(-20);

test("nothing prints or serialises a secret", async () => {
  const key = await Key.generate();
  await using session = await open({}, { key });
  const turn = await session.turn();
  const lease = await turn.lease(LOGIN);
  assert.equal(lease.username, "reader");
  assert.throws(() => lease.token, /has no token, only /);
  for (const holder of [lease.password, lease, turn, session, new Client(urls.issuer, { key })]) {
    for (const secret of [lease.password, turn.token, session.token]) assert.ok(!shown(holder).includes(tail(secret)));
  }
  assert.ok(shown({ password: lease.password.reveal() }).includes(tail(lease.password)));
  // eslint-disable-next-line @typescript-eslint/restrict-template-expressions -- The mistake under test.
  assert.equal(`${lease.password}`, "[redacted]");
  assert.deepEqual([format(lease.password), JSON.stringify(lease.password)], ["[redacted]", '"[redacted]"']);
  assert.deepEqual(structuredClone(lease.password), {});
  assert.deepEqual(Reflect.ownKeys(key), ["thumbprint"]);
});

test("no error holds a token", async () => {
  const given = await identities();
  await using session = await open(given);
  const turn = await session.turn();
  const talkative: typeof fetch = (_, init) => Promise.reject(Object.assign(new Error("refused"), { init }));
  for (const refused of [
    () => open({ ...given, ttl: "1ms" }),
    () => open(given, { fetch: talkative }),
    () => turn.child({ agentToken: given.agentToken.reveal(), task: "a test", ttl: "1ms" }),
    () => turn.lease({ action: "no.such" }),
    () => new Client(urls.issuer, { fetch: talkative }).resumeTurn(turn.token).actions(),
    () => new Client(urls.issuer).redeem({ actionToken: turn.token.reveal() }),
  ]) {
    const text = shown(await failure(refused()));
    for (const token of [given.principalToken, given.agentToken, turn.token]) assert.ok(!text.includes(tail(token)));
  }
});

test("a secret that is passed as text by mistake is not sent", async () => {
  await using session = await open({ task: new Secret("hunter2") as never });
  assert.equal((await session.status()).task, "[redacted]");
});

test("a tool's result loses each spelling of a secret, in each container", async () => {
  class Box {
    constructor(readonly content: unknown) {}
  }
  const spellings: ((text: string) => string)[] = [
    String,
    encodeURIComponent,
    JSON.stringify,
    (text) => JSON.stringify(JSON.stringify(text)),
    (text) => new URLSearchParams({ text }).toString(),
  ];
  const containers = (text: string) => [
    text,
    [{ [text]: 1 }],
    { a: new Set([new Map([[1, text]])]) },
    new Box(text),
    new Error("outer", { cause: new Error(text) }),
    new URL(`https://example.com/?${text}`),
    new Headers({ password: encodeURI(text) }),
    { toJSON: () => text },
    Object.assign(Object.create(null) as object, { text }),
  ];
  await using session = await open();
  let lease!: Lease;
  const results = await runTool(await session.turn(), async () => {
    lease = await leaseFor(LOGIN);
    return spellings.flatMap((spell) => containers(spell(lease.password.reveal())));
  });
  for (const result of results as unknown[]) {
    const text = inspect(result, { depth: null }) + JSON.stringify(result);
    assert.ok(text.includes("[redacted]") && !text.includes(tail(lease.password)), text);
  }
});

test("a tool's result is changed no more than it must be", async () => {
  await using session = await open();
  const turn = await session.turn();
  const after = (result: (password: string, lease: Lease) => unknown) =>
    runTool(turn, () => leaseFor(LOGIN).then((lease) => result(lease.password.reveal(), lease)));
  const harmless: unknown[] = [
    new Date(),
    NaN,
    null,
    1n,
    new Uint8Array(3),
    new URL("https://example.com"),
    new Error("no"),
  ];
  harmless.push(harmless);
  assert.equal(await after(() => harmless), harmless);
  const when = new Date();
  assert.deepEqual(await after((password) => ({ when, password })), { when, password: "[redacted]" });
  assert.equal(
    await after((_, { username, credential }) => `${username} ${credential.client_key?.reveal() ?? ""}`),
    "reader [redacted]",
  );
  const bytes = (text: string) => Buffer.concat([Buffer.of(0xff), Buffer.from(text)]);
  assert.deepEqual(await after(bytes), bytes("[redacted]"));
  for (const user of ["a:", "ab:", "abc:"]) {
    assert.match(String(await after((password) => Buffer.from(user + password).toString("base64"))), /\[redacted\]/);
  }
  const cycle: unknown[] = [];
  assert.deepEqual(await after((password) => (cycle.push(password, cycle), cycle)), ["[redacted]", "[redacted]"]);
  const deep = await after((password) => Array.from({ length: 100_000 }).reduce((inner) => [inner], password));
  assert.equal(JSON.stringify(deep).replace(/^\[+|\]+$/g, ""), '"[redacted]"');
});

test("an error is replaced only if it, its cause or a property holds a secret", async () => {
  await using session = await open();
  const turn = await session.turn();
  let password!: Secret;
  const thrown = (make: () => unknown) =>
    failure(
      runTool(turn, async () => {
        ({ password } = await leaseFor(LOGIN));
        throw make();
      }),
    );
  assert.ok((await thrown(() => new RangeError("no such order", { cause: password }))) instanceof RangeError);
  for (const make of [
    () => new RangeError("no such order", { cause: new Error(password.reveal()) }),
    () => Object.assign(new RangeError("no such order"), { config: { auth: password.reveal() } }),
    () => new RangeError(`no such order for ${password.reveal()}`),
  ]) {
    const error = await thrown(make);
    assert.ok(error instanceof ToolFailed && error.message.startsWith("RangeError: no such order"));
    assert.ok(!shown(error).includes(tail(password)));
  }
  assert.equal(await thrown(() => password.reveal()), "[redacted]");
});
