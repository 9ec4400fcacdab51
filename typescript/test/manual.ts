/** What the examples of docs/reference/typescript.md take for granted, after the first. */

import { Client } from "jit-issuer";

import { scripted } from "./model.js";
import * as site from "./site.js";

export const client = new Client(site.urls.issuer);
export const identities = await site.identities();
export const mail = { read: site.readThread };
export const model = scripted([
  ["readThread", "a", { thread: "42" }],
  ["readThread", "b", { thread: "7" }],
]);
