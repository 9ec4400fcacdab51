/** Private keys, and the JWTs that they sign. */

import { createHash, createPrivateKey, createPublicKey, KeyObject, randomUUID } from "node:crypto";
import { readFile, writeFile } from "node:fs/promises";

import { calculateJwkThumbprint, exportJWK, generateKeyPair, type JWK, type JWTPayload, SignJWT } from "jose";

import { Secret } from "./secret.js";

const SIGNED_TOKEN_SECONDS = 300;

function algorithmOf(key: KeyObject): string {
  const { namedCurve, modulusLength = 0 } = key.asymmetricKeyDetails ?? {};
  if (key.type === "private") {
    if (namedCurve === "prime256v1") return "ES256";
    if (namedCurve === "secp384r1") return "ES384";
    if (key.asymmetricKeyType === "ed25519") return "EdDSA";
    if (key.asymmetricKeyType === "rsa" && modulusLength >= 2048 && modulusLength <= 8192) return "RS256";
  }
  throw new TypeError("the key must be private, and P-256, P-384, Ed25519, or RSA of 2048 to 8192 bits");
}

/** The private key of a token's holder or of a local identity. It prints as its thumbprint. */
export class Key {
  /** Names the key to whoever asks for a token on its behalf. */
  readonly thumbprint: string;
  readonly #private: KeyObject;
  readonly #public: JWK;
  readonly #algorithm: string;

  private constructor(privateKey: KeyObject, algorithm: string, publicKey: JWK, thumbprint: string) {
    this.#private = privateKey;
    this.#algorithm = algorithm;
    this.#public = publicKey;
    this.thumbprint = thumbprint;
  }

  /** Makes a new P-256 key. */
  static async generate(): Promise<Key> {
    const { privateKey } = await generateKeyPair("ES256", { extractable: true });
    return Key.from(KeyObject.from(privateKey));
  }

  static async from(privateKey: KeyObject): Promise<Key> {
    const algorithm = algorithmOf(privateKey);
    const publicKey = await exportJWK(createPublicKey(privateKey));
    return new Key(privateKey, algorithm, publicKey, await calculateJwkThumbprint(publicKey));
  }

  /** Reads a private key in PEM. */
  static async load(path: string): Promise<Key> {
    const pem = await readFile(path, "utf8");
    let privateKey;
    try {
      // With no passphrase at all, OpenSSL may ask for one on the terminal.
      privateKey = createPrivateKey({ key: pem.trim(), passphrase: "" });
    } catch {
      throw new TypeError(`${path}: give a private key in PEM, without a passphrase`);
    }
    return Key.from(privateKey);
  }

  /** Writes the key to a new file that only its owner can read. */
  async save(path: string): Promise<void> {
    await writeFile(path, this.#private.export({ type: "pkcs8", format: "pem" }), { flag: "wx", mode: 0o600 });
  }

  /** Returns the public key as a key set, for a provider's `jwks_file`. */
  jwks(): string {
    return JSON.stringify({ keys: [{ ...this.#public, kid: this.thumbprint, alg: this.#algorithm, use: "sig" }] });
  }

  /** @internal */
  sign(header: object, claims: JWTPayload): Promise<string> {
    return new SignJWT(claims).setProtectedHeader({ alg: this.#algorithm, ...header }).sign(this.#private);
  }

  /**
   * Returns an RFC 9449 proof for one request. `url` has no query.
   * @internal
   */
  proof(method: string, url: string, token?: Secret): Promise<string> {
    const ath = token && createHash("sha256").update(token.reveal()).digest("base64url");
    const claims = { jti: randomUUID(), htm: method, htu: url, iat: now(), ath };
    return this.sign({ typ: "dpop+jwt", jwk: this.#public }, claims);
  }
}

/**
 * Lets a front end with no JWT for its user, or an agent with no identity, act as its own identity provider. In the
 * issuer's config, give a provider the same issuer and audience, and `key.jwks()` as its `jwks_file`.
 */
export class Signer {
  constructor(
    readonly key: Key,
    readonly issuer: string,
    readonly audience: string,
  ) {}

  /** Returns a JWT, good for five minutes, that vouches for the subject, its groups and any more claims. */
  async token(
    subject: string,
    { groups = [], claims = {} }: { groups?: readonly string[]; claims?: Readonly<Record<string, unknown>> } = {},
  ): Promise<Secret> {
    if (!this.issuer || !this.audience || !subject) {
      throw new TypeError("signing a token needs an issuer, an audience and a subject");
    }
    const iat = now();
    const own: JWTPayload = {
      iss: this.issuer,
      aud: this.audience,
      sub: subject,
      iat,
      exp: iat + SIGNED_TOKEN_SECONDS,
    };
    if (groups.length > 0) own.groups = [groups].flat();
    const taken = Object.keys(claims).find((name) => Object.hasOwn(own, name));
    if (taken) throw new TypeError(`the signer sets the claim ${taken} itself; leave it out`);
    return new Secret(await this.key.sign({ typ: "JWT", kid: this.key.thumbprint }, { ...claims, ...own }));
  }
}

function now(): number {
  return Math.floor(Date.now() / 1000);
}
