// An independent JOSE implementation: verifies what the Go code made, and makes
// provider tokens and DPoP proofs for it to verify. Run where jose is installed.
import { readFileSync } from "node:fs";
import * as jose from "jose";

const input = JSON.parse(readFileSync(0, "utf8"));
const currentDate = new Date(input.now * 1000);
const output = { claims: [], thumbprints: [], made: [] };

for (const { token, jwks } of input.tokens) {
  output.claims.push((await jose.jwtVerify(token, jose.createLocalJWKSet(jwks), { currentDate })).payload);
}
for (const proof of input.proofs) {
  const { protectedHeader } = await jose.jwtVerify(proof, jose.EmbeddedJWK, { typ: "dpop+jwt", currentDate });
  output.thumbprints.push(await jose.calculateJwkThumbprint(protectedHeader.jwk));
}
for (const alg of input.algorithms) {
  const { publicKey, privateKey } = await jose.generateKeyPair(alg, { extractable: true });
  const jwk = await jose.exportJWK(publicKey);
  const sign = (header, claims) => new jose.SignJWT(claims).setProtectedHeader({ alg, ...header }).sign(privateKey);
  output.made.push({
    alg,
    jwk: { ...jwk, alg },
    private: await jose.exportJWK(privateKey),
    thumbprint: await jose.calculateJwkThumbprint(jwk),
    token: await sign({}, input.claims),
    proof: await sign({ typ: "dpop+jwt", jwk }, { jti: "1", htm: "POST", htu: input.url, iat: input.now }),
  });
}
console.log(JSON.stringify(output));
