/** The real server, which `go test ./internal/test/typescripttest` starts before it runs these tests. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import {
  type Call,
  Client,
  type ClientOptions,
  Key,
  type Lease,
  Refused,
  type Session,
  type SessionOptions,
  Signer,
} from "jit-issuer";

export const folder =
  process.env.ISSUER_TEST_SITE ?? assert.fail("these tests need a server; run: go test ./internal/test/typescripttest");

export const read = (name: string) => readFileSync(join(folder, name), "utf8");

/** `stranger` speaks TLS, and is no issuer. `bystander` counts the requests that it gets. */
export const urls = JSON.parse(read("urls.json")) as { issuer: string; stranger: string; bystander: string };

export const READ = { action: "thread.read", args: { thread: "42" } };
export const FORWARD = { action: "thread.forward", args: { thread: "42" } };

const key = await Key.load(join(folder, "key.pem"));
const signer = (provider: string) => new Signer(key, `https://${provider}.example.com`, "issuer");

export const agent = (name = "mailbot") => signer("bots").token(name);

export async function identities(group = "support", name = "alice") {
  return { principalToken: await signer("people").token(name, { groups: [group] }), agentToken: await agent() };
}

export async function open(options: Partial<SessionOptions> = {}, client: ClientOptions = {}): Promise<Session> {
  return new Client(urls.issuer, client).session({ ...(await identities()), task: "a test", ...options });
}

export const connectUrl = (name: string) => `${urls.issuer}/console/accounts/tracker?for=people%3A${name}`;

export async function introspect(token: string) {
  const reply = await fetch(`${urls.issuer}/oauth/introspect`, {
    method: "POST",
    headers: { Authorization: `Basic ${btoa(`mail:${read("mail-secret").trim()}`)}` },
    body: new URLSearchParams({ token }),
  });
  assert.equal(reply.status, 200);
  return (await reply.json()) as { active: boolean; act?: unknown; authorization_details?: { args: unknown }[] };
}

export const active = async (lease: Lease) => (await introspect(lease.token.reveal())).active;

/** Acts as the mail service. */
export async function readThread(thread: string, token: string): Promise<string> {
  assert.deepEqual((await introspect(token)).authorization_details?.[0]?.args, { thread });
  return `Thread ${thread} says hello.`;
}

/** Acts as a person who agrees to forward any thread but 13. */
export async function decide(call: Call, approvalId: string): Promise<void> {
  const reply = await fetch(`${urls.issuer}/v1/admin/approvals/${approvalId}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${(await signer("desk").token("carol")).reveal()}` },
    body: JSON.stringify({ decision: call.args.thread === "13" ? "deny" : "approve" }),
  });
  assert.equal(reply.status, 200, await reply.text());
}

/** Returns what a promise rejects with. */
export function failure(work: Promise<unknown>): Promise<unknown> {
  return work.then(
    () => assert.fail("it succeeded"),
    (error: unknown) => error,
  );
}

export async function reason(work: Promise<unknown>): Promise<string> {
  const error = await failure(work);
  assert.ok(error instanceof Refused, String(error));
  return error.reason;
}

/** Lists each lease of a session as its call's id and why it ended. */
export async function leases(session: Session): Promise<string[]> {
  return (await session.status()).leases.map((lease) => `${lease.call_id} ${lease.end_reason ?? "live"}`).sort();
}

/** Waits for something that a signal has set going, and that nothing can await. */
export async function eventually(holds: () => Promise<boolean>): Promise<void> {
  while (!(await holds())) await new Promise((resolve) => setTimeout(resolve, 5));
}

/** `Promise.withResolvers`, which Node 20 lacks. */
export function deferred<T = void>() {
  let resolve!: (value: T) => void;
  const promise = new Promise<T>((settle) => (resolve = settle));
  return { promise, resolve };
}

/** Returns a function whose calls all wait until there have been `count` of them. */
export function barrier(count: number): () => Promise<void> {
  const full = deferred();
  return () => {
    if (--count === 0) full.resolve();
    return full.promise;
  };
}

export const never = new Promise<never>(() => undefined);
