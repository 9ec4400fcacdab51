// Makes one call with Gmail's SDK or Octokit, and prints what came of it as JSON. Each line of input is
// {url, token, call, params}. The arguments are the folders in which the two are installed.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const require = createRequire(`${process.argv[2]}/`);
const { auth, gmail } = require("@googleapis/gmail");
const nodemailer = require("nodemailer");
const { Octokit } = await import(pathToFileURL(createRequire(`${process.argv[3]}/`).resolve("@octokit/rest")));

// In place of each member raw, which is a message's text or what nodemailer makes one from, this puts its base64.
async function encode(body) {
  if (typeof body?.raw === "object") {
    body.raw = (await nodemailer.createTransport({ streamTransport: true, buffer: true }).sendMail(body.raw)).message;
  }
  if (body?.raw) body.raw = Buffer.from(body.raw).toString("base64url");
  if (body?.message) await encode(body.message);
}

async function callGmail(url, token, [resource, method], params) {
  const credentials = new auth.OAuth2();
  credentials.setCredentials({ access_token: token });
  await encode(params.requestBody);
  const client = gmail({ version: "v1", auth: credentials });
  return (await client.users[resource][method]({ userId: "me", ...params }, { rootUrl: url })).data;
}

async function callGitHub(url, token, [, method], params) {
  const octokit = new Octokit({ baseUrl: url, auth: token, log: { debug() {}, info() {}, warn() {}, error() {} } });
  const call = octokit.rest.issues[method];
  const items = method.startsWith("list") ? await octokit.paginate(call, params) : [(await call(params)).data];
  return items.map((item) => item.title ?? item.body).join(", ");
}

for await (const line of createInterface({ input: process.stdin })) {
  const { url, token, call, params } = JSON.parse(line);
  const names = call.split(".");
  const result = (names[0] === "issues" ? callGitHub : callGmail)(url, token, names, params);
  const describe = (error) => `${error.message} ${JSON.stringify(error.response?.data)}`;
  console.log(JSON.stringify(await result.catch(describe)));
}
