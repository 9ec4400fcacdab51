import base64
import json

import pytest

from jit_issuer import Key, Signer


def test_more_claims_cannot_replace_the_signers_own() -> None:
    signer = Signer(Key(), "urn:example:users", "issuer")
    payload = signer.token("alice", claims={"tenant": 42}).reveal().split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(payload + "=="))["tenant"] == 42
    with pytest.raises(ValueError, match="sets the claim sub itself"):
        signer.token("alice", claims={"sub": "bob"})
