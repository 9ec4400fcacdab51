package client_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/tokens"
)

func TestMoreClaimsCannotReplaceTheSignersOwn(t *testing.T) {
	key, err := tokens.NewKey()
	expect.OK(t, err)
	signer := client.Signer{Key: key, Issuer: "urn:example:users", Audience: "issuer"}
	token, err := signer.TokenWithClaims("alice", map[string]any{"tenant": 42})
	expect.OK(t, err)
	payload, err := base64.RawURLEncoding.DecodeString(strings.Split(token.Reveal(), ".")[1])
	if err != nil || !strings.Contains(string(payload), `"tenant":42`) {
		t.Errorf("got %s, %v", payload, err)
	}
	for _, name := range []string{"sub", "exp", "groups"} {
		if _, err := signer.TokenWithClaims("alice", map[string]any{name: "x"}, "staff"); err == nil {
			t.Errorf("%s was replaced", name)
		}
	}
}
