package console

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/tokens"
)

func TestASignInOutlastsAnUpgradeButNotAChangeOfItsProvider(t *testing.T) {
	p := &tokens.ProviderConfig{Name: "ops", Issuer: "https://idp.example.com", Match: []claim.Match{{Claim: "groups", Value: "sre"}}}
	released := fmt.Sprintf("%x", sha256.Sum256([]byte(`["ops" "https://idp.example.com" "" [{"groups" "sre"}] "" ""]`)))
	if hashSettings(p) != released {
		t.Error("the same settings have another hash than the one in stored sign-ins")
	}
	p.Match = []claim.Match{{Claim: "groups", Word: "sre"}}
	if hashSettings(p) == released {
		t.Error("other settings have the same hash")
	}
}
