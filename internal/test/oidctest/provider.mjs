// A real OpenID Connect provider on loopback, with a login page that asks only for a name. Its one argument is the
// JSON of its settings. Run it where oidc-provider is installed.
import { generateKeyPair } from "node:crypto";
import { createServer } from "node:http";
import { promisify } from "node:util";
import Provider from "oidc-provider";

const settings = JSON.parse(process.argv[1]);
// Node 20 deadlocks if it collects garbage while it exports, as a JWK, a key that generateKeyPairSync made.
const key = (await promisify(generateKeyPair)("rsa", { modulusLength: 2048 })).privateKey.export({ format: "jwk" });
const page = (ctx, body) => { ctx.body = `<!doctype html><title>Provider</title>${body}`; };
const deviceForm = (ctx, form) => page(ctx, `${form}<button id="confirm" form="${/id="([^"]+)"/.exec(form)[1]}">Go on</button>`);

const provider = new Provider(settings.issuer, {
  clients: settings.clients ?? [],
  jwks: { keys: [key] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  claims: { openid: ["sub"], groups: ["groups"] },
  scopes: ["openid", "offline_access", "use"],
  conformIdTokenClaims: false,
  // Each refresh spends its token, and using a spent one ends the whole grant.
  rotateRefreshToken: true,
  ttl: { AccessToken: settings.accessSeconds },
  features: {
    devInteractions: { enabled: false },
    revocation: { enabled: true },
    registration: { enabled: true },
    deviceFlow: { enabled: true, userCodeInputSource: deviceForm, userCodeConfirmSource: deviceForm, successSource: (ctx) => page(ctx, "Signed in") },
    // With a resource, the access token is a JWT for that audience. Without, it is opaque, and works at /me.
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "use", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_, token) => ({ groups: settings.groups?.[token.accountId] }),
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, groups: settings.groups?.[accountId] }) }),
  renderError: (ctx, out) => { ctx.body = out; },
});
const answer = provider.callback();

createServer(async (req, res) => {
  const url = new URL(req.url, settings.issuer);
  if (!url.pathname.startsWith("/interaction/")) {
    return answer(req, res);
  }
  const accountId = url.searchParams.get("login");
  if (!accountId) {
    res.setHeader("Content-Type", "text/html");
    return res.end('<form><input name="login"><button id="login">Log in</button></form>');
  }
  const { params } = await provider.interactionDetails(req, res);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "");
  for (const resource of [params.resource ?? []].flat()) {
    grant.addResourceScope(resource, "use");
  }
  await provider.interactionFinished(req, res, { login: { accountId }, consent: { grantId: await grant.save() } });
}).listen(settings.port, "127.0.0.1");
