package client

import (
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/secret"
)

type claims struct {
	Session string `json:"sid"`
	Turn    int    `json:"turn"`
	Expires int64  `json:"exp"`
	CallID  string `json:"call_id"`
	// Details is set in an action token or a credential.
	Details []binding.Call `json:"authorization_details"`
}

// readToken returns a token without the BOM or the line end that a file may have given
// it, and its claims, which are empty if it is no JWT. It verifies nothing: the issuer
// does, at the token's first use.
func readToken(token secret.Value) (secret.Value, claims) {
	text := strings.TrimSpace(strings.TrimPrefix(token.Reveal(), "\ufeff"))
	_, rest, _ := strings.Cut(text, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	var c claims
	if payload, err := base64.RawURLEncoding.DecodeString(encoded); err != nil || json.Unmarshal(payload, &c) != nil {
		c = claims{}
	}
	return secret.New(text), c
}
