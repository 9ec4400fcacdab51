package gateway

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/secret"
)

func TestPartsOfASecretAreMasked(t *testing.T) {
	mask := maskOf([]secret.Value{
		{}, secret.New("postgres://app:pass%2Fword@db/shop"), secret.New(`{"Authorization": "Bearer 0123456789abcdef"}`),
		secret.New("-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG\n-----END KEY-----"), secret.New("Server=db;Password=fedcba9876543210"),
	})
	for _, part := range []string{"postgres://app:pass%2Fword@db/shop", "pass/word", "0123456789abcdef", "MIIEvQIBADANBgkqhkiG", "fedcba9876543210"} {
		text := []byte("Authorization of app failed: " + part + ".")
		if mask(text); string(text) != "Authorization of app failed: "+strings.Repeat("*", len(part))+"." {
			t.Errorf("got %s", text)
		}
	}
}
