"""Private keys, and the JWTs that they sign."""

import base64
import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from ._secret import InMemoryOnly, Secret

_SIGNED_TOKEN_SECONDS = 300


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _json(value: object) -> bytes:
    """Encode as RFC 7638 needs for a thumbprint."""
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


def _number(value: int, size: int = 0) -> str:
    return _base64(value.to_bytes(size or (value.bit_length() + 7) // 8))


def _describe(key: PrivateKeyTypes) -> tuple[str, dict[str, str], Callable[[bytes], bytes]]:
    """Return a key's JWS algorithm, its public JWK and its way to sign."""
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1):
        bits, point = key.key_size, key.public_key().public_numbers()
        size, scheme = bits // 8, ec.ECDSA(hashes.SHA256() if bits == 256 else hashes.SHA384())
        jwk = {"kty": "EC", "crv": f"P-{bits}", "x": _number(point.x, size), "y": _number(point.y, size)}
        return (
            f"ES{bits}",
            jwk,
            lambda data: b"".join(n.to_bytes(size) for n in decode_dss_signature(key.sign(data, scheme))),
        )
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return "EdDSA", {"kty": "OKP", "crv": "Ed25519", "x": _base64(key.public_key().public_bytes_raw())}, key.sign
    if isinstance(key, rsa.RSAPrivateKey) and 2048 <= key.key_size <= 8192:
        public = key.public_key().public_numbers()
        jwk = {"kty": "RSA", "n": _number(public.n), "e": _number(public.e)}
        return "RS256", jwk, lambda data: key.sign(data, padding.PKCS1v15(), hashes.SHA256())
    raise ValueError("the key must be P-256, P-384, Ed25519, or RSA of 2048 to 8192 bits")


class Key(InMemoryOnly):
    """The private key of a token's holder or of a local identity: by default, a new P-256 key.

    `thumbprint` names it to whoever asks for a token on its behalf.
    """

    def __init__(self, private: PrivateKeyTypes | None = None) -> None:
        self._private = private or ec.generate_private_key(ec.SECP256R1())
        self._algorithm, self._jwk, self._sign = _describe(self._private)
        self.thumbprint = _base64(hashlib.sha256(_json(self._jwk)).digest())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a private key in PEM."""
        try:
            private = serialization.load_pem_private_key(Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf"), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ValueError(f"{path}: give a private key in PEM, without a passphrase") from None
        return cls(private)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the key to a new file that only its owner can read."""
        pem = self._private.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(pem)

    def jwks(self) -> str:
        """Return the public key as a key set, for a provider's jwks_file."""
        return json.dumps({"keys": [{**self._jwk, "kid": self.thumbprint, "alg": self._algorithm, "use": "sig"}]})

    def __repr__(self) -> str:
        return f"<Key {self.thumbprint}>"

    def _jwt(self, header: Mapping[str, object], claims: Mapping[str, object]) -> str:
        signed = _base64(_json({"alg": self._algorithm, **header})) + "." + _base64(_json(claims))
        return signed + "." + _base64(self._sign(signed.encode()))

    def _proof(self, method: str, url: str, token: Secret | None) -> str:
        claims = {"jti": secrets.token_urlsafe(16), "htm": method, "htu": url, "iat": int(time.time())}
        if token:
            claims["ath"] = _base64(hashlib.sha256(token.reveal().encode()).digest())
        return self._jwt({"typ": "dpop+jwt", "jwk": self._jwk}, claims)


@dataclass(frozen=True)
class Signer:
    """Lets a front end with no JWT for its user, or an agent with no identity, act as its own identity provider.

    In the issuer's config, give a provider the same issuer and audience, and `key.jwks()` as its jwks_file.
    """

    key: Key
    issuer: str
    audience: str

    def token(self, subject: str, *, groups: Sequence[str] = (), claims: Mapping[str, object] | None = None) -> Secret:
        """Return a JWT, good for five minutes, that vouches for the subject, its groups and any more claims."""
        if not (self.issuer and self.audience and subject):
            raise ValueError("signing a token needs an issuer, an audience and a subject")
        now = int(time.time())
        payload: dict[str, object] = {
            "iss": self.issuer,
            "aud": self.audience,
            "sub": subject,
            "iat": now,
            "exp": now + _SIGNED_TOKEN_SECONDS,
        }
        if groups:
            payload["groups"] = [groups] if isinstance(groups, str) else list(groups)
        for name, value in (claims or {}).items():
            if name in payload:
                raise ValueError(f"the signer sets the claim {name} itself; leave it out")
            payload[name] = value
        return Secret(self.key._jwt({"typ": "JWT", "kid": self.key.thumbprint}, payload))
