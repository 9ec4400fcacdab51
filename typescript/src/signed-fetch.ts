/** A fetch that sends a lease's token, with a proof where one is needed, to the lease's service and nowhere else. */

import { unescape } from "node:querystring";

import type { Secret } from "./secret.js";
import type { Transport } from "./transport.js";

const MAX_REDIRECTS = 20;
const REDIRECTS = [301, 302, 303, 307, 308];
const BODY_HEADERS = ["Content-Encoding", "Content-Language", "Content-Length", "Content-Location", "Content-Type"];

export interface Service {
  transport: Transport;
  token: Secret | undefined;
  connection: Readonly<Record<string, string | undefined>>;
}

/** Follows redirects itself, since each hop needs a check and a proof of its own. */
export async function signedFetch(
  service: Service,
  input: string | URL | Request,
  init: RequestInit = {},
): Promise<Response> {
  const request = new Request(input, init);
  const headers = new Headers(request.headers);
  // A stream is sent as it comes, so it cannot be sent again. Any other body is read once: a form has one boundary.
  const streamed = Symbol.asyncIterator in Object(init.body);
  let body = streamed ? request.body : request.body && (await request.arrayBuffer());
  let { method } = request;
  let url = new URL(request.url);
  // The request's own signal stops following the caller's once the request has been collected.
  const signal = init.signal ?? (input instanceof Request ? input.signal : undefined);
  for (let redirects = 0; ; redirects++) {
    await authorize(service, headers, method, url);
    const hop: RequestInit = { ...init, method, headers, body, signal, duplex: "half", redirect: "manual" };
    const response = await service.transport.fetch(url.href, hop);
    const location = response.headers.get("Location");
    if (!REDIRECTS.includes(response.status) || location === null || request.redirect === "manual") return response;
    await response.body?.cancel();
    if (request.redirect === "error") throw new TypeError('the reply is a redirect, and redirect is "error"');
    if (redirects === MAX_REDIRECTS) throw new TypeError(`there were more than ${MAX_REDIRECTS} redirects`);
    if (response.status === 303 ? method !== "HEAD" : response.status <= 302 && method === "POST") {
      [method, body] = ["GET", null];
      for (const name of BODY_HEADERS) headers.delete(name);
    } else if (streamed && body) {
      throw new TypeError("a body that is a stream cannot follow a redirect; pass bytes or text");
    }
    url = new URL(location, url);
  }
}

async function authorize({ transport, token, connection }: Service, headers: Headers, method: string, url: URL) {
  const base = connection.url ?? "";
  if (!token || !/^https?:\/\//.test(base)) {
    throw new TypeError("this lease has no token for an HTTP service; use its credential with that backend's client");
  }
  if (!isWithin(url, new URL(base))) {
    throw new TypeError(`${url.origin}${url.pathname} is outside ${base}, so it is not sent the lease's token`);
  }
  if (connection.scheme !== "DPoP") {
    headers.set("Authorization", `Bearer ${token.reveal()}`);
    return;
  }
  const key = await transport.key();
  if (!key) throw new TypeError("this lease's gateway has dpop set; take the lease with a key, and not as a bearer");
  headers.set("Authorization", `DPoP ${token.reveal()}`);
  headers.set("DPoP", await key.proof(method, url.origin + url.pathname, token));
}

/** It refuses ".." in any spelling that a server on the way might resolve. */
function isWithin(url: URL, base: URL): boolean {
  return (
    url.origin === base.origin &&
    `${url.pathname}/`.startsWith(base.pathname.replace(/\/?$/, "/")) &&
    !unescape(url.pathname)
      .split(/[/\\;]/)
      .includes("..")
  );
}
