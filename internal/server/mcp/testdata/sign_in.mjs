// An MCP client that knows only the issuer's address. It prints where its user must sign in, and reads the code that
// the provider gives them. Later it prints each link that the issuer has for its user.
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const kept = {};
const redirectUrl = "http://127.0.0.1/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: {
    client_name: "admin",
    redirect_uris: [redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => { kept.client = client; },
  tokens: () => kept.tokens,
  saveTokens: (tokens) => { kept.tokens = tokens; },
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => { kept.verifier = verifier; },
  redirectToAuthorization: (url) => console.log(url.href),
};
const newTransport = () => new StreamableHTTPClientTransport(new URL(`${process.env.ISSUER_URL}/mcp`), { authProvider });
const client = new Client({ name: "admin", version: "1" }, { capabilities: { elicitation: { url: {} } } });
client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
  console.log(params.url);
  return { action: "accept" };
});

const first = newTransport();
await assert.rejects(client.connect(first), UnauthorizedError);
for await (const code of createInterface({ input: process.stdin })) {
  await first.finishAuth(code);
  break;
}
await client.connect(newTransport());
const call = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["note_read", "note_send"]);
assert.match(await call("note_send", { to: "desk" }), /^note.send/);
assert.match(await call("note_read", { note: "7" }), /^note.read/);

// This SDK refreshes only after a 401.
const spent = kept.tokens.refresh_token;
kept.tokens.access_token = "no longer good";
assert.match(await call("note_send", { to: "desk" }), /no-leaks/);
assert.notEqual(kept.tokens.refresh_token, spent);
await client.close();
