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
		secret.New("https://00112233445566778899@errors.example/5"), secret.New("Token tok-12345"), secret.New("Host=db;Pwd=hunter2222"),
		secret.New("grüß dich 😀"), secret.New("two\nlines"),
	})
	for _, part := range []string{
		"postgres://app:pass%2Fword@db/shop", "pass/word", "0123456789abcdef", "MIIEvQIBADANBgkqhkiG", "fedcba9876543210",
		"00112233445566778899", "tok-12345", "hunter2222",
		"grüß dich 😀", `gr\u00fc\u00df dich \ud83d\ude00`, "gr%C3%BC%C3%9F+dich+%F0%9F%98%80", "gr%C3%BC%C3%9F%20dich%20%F0%9F%98%80", `two\nlines`,
	} {
		text := []byte("Authorization of app failed: " + part + ".")
		if mask(text); string(text) != "Authorization of app failed: "+strings.Repeat("*", len(part))+"." {
			t.Errorf("got %s", text)
		}
	}
}
