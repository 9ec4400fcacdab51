// One task: a session, a turn, and a credential for each tool call.
// First make the package, with `npm install && npm pack` in ../../typescript.
// Then set ISSUER_URL, PRINCIPAL_JWT and AGENT_JWT, and here: npm install && npm start
import { Client, type LeaseOptions, Refused, type Turn } from "jit-issuer";

function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set`);
  return value;
}

/** Reads a path with a credential for this call alone, and returns what the model should be told. */
async function read(turn: Turn, call: LeaseOptions, path: string): Promise<string> {
  try {
    await using lease = await turn.lease(call);
    const reply = await lease.fetch(lease.url + path, { signal: interrupted.signal });
    return await reply.text();
  } catch (error) {
    if (error instanceof Refused) return error.message;
    throw error;
  }
}

// A process that a signal kills leaves no block, so Ctrl-C becomes an abort.
const interrupted = new AbortController();
process.once("SIGINT", () => interrupted.abort());

await using session = await new Client(setting("ISSUER_URL")).session({
  principalToken: setting("PRINCIPAL_JWT"),
  agentToken: setting("AGENT_JWT"),
  task: "Summarise thread 42",
  signal: interrupted.signal,
});

await session.turn({ intent: [{ type: "thread.read", args: { thread: "42" } }] }, async (turn) => {
  console.log(await read(turn, { action: "thread.read", args: { thread: "42" } }, "/threads/42"));
  console.log(await read(turn, { action: "contacts.read" }, "/contacts"));
});

const receipt = await session.complete();
for (const { action, state, end_reason, caveat = "" } of receipt.leases) {
  console.log(`${action}: ${state} (${end_reason}) ${caveat}`.trim());
}
console.log(receipt.all_dead ? "All dead." : "A credential may still work.");
