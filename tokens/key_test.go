package tokens

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-jose/go-jose/v4"
)

var rsaKey = sync.OnceValue(func() *Key { return must(keyFrom(must(rsa.GenerateKey(rand.Reader, 2048)))) })

func everyKindOfKey() []*Key {
	return []*Key{
		must(NewKey()), rsaKey(),
		must(keyFrom(must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)))),
		must(keyFrom(ed25519.NewKeyFromSeed([]byte(rand.Text() + "123456")))),
	}
}

func asPEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func TestLoadKeyReadsEveryForm(t *testing.T) {
	for _, key := range everyKindOfKey() {
		path := filepath.Join(t.TempDir(), "key.pem")
		expect(t, key.Save(path), "")
		if err := must(NewKey()).Save(path); !errors.Is(err, fs.ErrExist) || must(os.Stat(path)).Mode() != 0o600 {
			t.Errorf("saving over a key gave %v, or the file is not private", err)
		}
		forms := [][]byte{read(path), encode(jose.JSONWebKey{Key: key.private()})}
		switch private := key.private().(type) {
		case *ecdsa.PrivateKey:
			forms = append(forms, append(asPEM("EC PARAMETERS", []byte{1}), asPEM("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(private)))...))
		case *rsa.PrivateKey:
			forms = append(forms, asPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(private)))
		}
		for i, form := range forms {
			loaded := must(LoadKey(string(tempFile(t, []byte("\ufeff"+strings.ReplaceAll(string(form)+"\n", "\n", "\r\n"))))))
			proof := must(VerifyProof(must(loaded.Proof("POST", tokenURL, "", start)), "POST", tokenURL, "", start))
			if proof.Key != key.Thumbprint() {
				t.Errorf("%s, form %d: loaded another key", key.alg, i)
			}
		}
	}
}

func TestLoadKeyNamesTheFault(t *testing.T) {
	key := must(NewKey())
	for _, c := range []struct {
		data []byte
		want string
	}{
		{nil, "no private key"},
		{asPEM("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(key.private().Public()))), "no private key"},
		{asPEM("ENCRYPTED PRIVATE KEY", []byte{1}), "passphrase"},
		{asPEM("PRIVATE KEY", []byte{1}), "damaged"},
		{key.jwk, "not a private JWK"},
		{key.JWKS(), "not a private JWK"},
		{[]byte(`{"kty":"oct","k":"c2VjcmV0"}`), "must be P-256"},
	} {
		_, err := LoadKey(string(tempFile(t, c.data)))
		expect(t, err, c.want)
	}
}

func TestKeyPrintsNoPrivatePart(t *testing.T) {
	private := ed25519.NewKeyFromSeed([]byte(rand.Text() + "123456"))
	key := must(keyFrom(private))
	for _, verb := range []string{"%v", "%+v", "%d", "%x", "%s"} {
		printed := fmt.Appendf(nil, verb+verb+verb, key, *key, struct{ hidden *Key }{key})
		if bytes.Contains(printed, bytes.Trim(fmt.Appendf(nil, verb, private.Seed()), "[]")) {
			t.Errorf("%s prints the private key", verb)
		}
	}
	if bytes.Contains(key.JWKS(), []byte(`"d"`)) {
		t.Error("the JWKS has the private key")
	}
}
