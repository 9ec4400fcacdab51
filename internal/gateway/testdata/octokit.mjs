// Makes one call with Octokit, and prints what came of it as JSON. Each line of input is {url, token, call, params}.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { Octokit } = await import(pathToFileURL(createRequire(`${process.argv[2]}/`).resolve("@octokit/rest")));

const calls = {
  list: async (o, p) => (await o.paginate(o.rest.issues.listForRepo, p)).map((issue) => issue.number),
  read: async (o, p) => Buffer.from((await o.rest.repos.getContent(p)).data.content, "base64").toString(),
  comment: async (o, p) => (await o.rest.issues.createComment(p)).status,
  update: async (o, p) => (await o.rest.issues.update(p)).data.state,
  graphql: async (o, { text, ...variables }) => (await o.graphql(text, variables)).repository.issue.title,
};

for await (const line of createInterface({ input: process.stdin })) {
  const { url, token, call, params } = JSON.parse(line);
  const quiet = { debug() {}, info() {}, warn() {}, error() {} };
  const octokit = new Octokit({ baseUrl: url, auth: token, log: quiet });
  console.log(JSON.stringify(await calls[call](octokit, params).catch((error) => `${error.status} ${error.message}`)));
}
