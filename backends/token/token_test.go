package token_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/backends/token"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/tokens"
)

const audience = "https://mail.example.com"

type object = map[string]any

func now() time.Time { return time.Unix(1_800_000_000, 250e6) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// mail stands for a service that verifies tokens with the published keys, and
// then asks whether the lease has ended.
type mail struct {
	keys  *tokens.Keyring
	ended sync.Map
}

func (m *mail) claims(cred backends.Credential) (claims object, err error) {
	var set jose.JSONWebKeySet
	must(0, json.Unmarshal(m.keys.JWKS(), &set))
	parsed := must(jwt.ParseSigned(cred.Fields["token"].Reveal(), []jose.SignatureAlgorithm{jose.ES256}))
	if parsed.Headers[0].ExtraHeaders["typ"] != "at+jwt" {
		return nil, errors.New("not an access token")
	}
	err = parsed.Claims(set, &claims)
	return claims, err
}

func (m *mail) read(thread string) func(backends.Credential) error {
	return func(cred backends.Credential) error {
		claims, err := m.claims(cred)
		if _, ended := m.ended.Load(claims["jti"]); err != nil || ended {
			return errors.New("not active")
		}
		if claims["aud"] != audience || !cmp.Equal(claims["authorization_details"], details(thread)) {
			return errors.New("not for this thread")
		}
		return nil
	}
}

func details(thread string) any {
	return []any{object{"type": "thread.read", "args": object{"thread": thread}}}
}

func subject(t *testing.T) (backendtest.Subject, *mail) {
	m := &mail{keys: must(tokens.CreateKeyring(t.TempDir(), now))}
	config := &token.Config{Audience: audience}
	grant := config.NewGrant()
	if used := must(grant.Compile(&binding.Action{Name: "thread.read", Args: []binding.Arg{{Name: "thread"}}})); !slices.Equal(used, []string{"thread"}) {
		t.Fatalf("the grant uses %v", used)
	}
	return backendtest.Subject{
		Open: func(t *testing.T) backends.Backend {
			env := backendtest.Env(t, now)
			env.Sign = m.keys.Sign
			return must(config.Open(t.Context(), env))
		},
		Call: binding.Call{Type: "thread.read", Args: binding.Args{"thread": "42"}}, Grant: grant,
		Use: m.read("42"), Overreach: m.read("43"), Now: now,
		LeaseEnded: func(lease string) { m.ended.Store(lease, true) },
	}, m
}

func TestConformance(t *testing.T) {
	s, _ := subject(t)
	backendtest.Run(t, s)
}

func TestTokenCarriesTheWholeBinding(t *testing.T) {
	s, m := subject(t)
	req := s.Request(t)
	req.Agents = []string{"fleet:child", "fleet:parent"}
	cred := must(s.Open(t).Issue(t.Context(), req))
	want := object{
		"iss": "https://issuer.example.com", "sub": "corp:alice", "aud": audience, "iat": 1_800_000_000.0, "exp": 1_800_000_301.0,
		"jti": req.Lease, "client_id": "fleet:child", "act": object{"sub": "fleet:child", "act": object{"sub": "fleet:parent"}},
		"sid": req.Session, "turn": 1.0, "authorization_details": details("42"),
	}
	if diff := cmp.Diff(want, must(m.claims(cred))); diff != "" {
		t.Error(diff)
	}
	if !cred.ValidUntil.Equal(time.Unix(1_800_000_301, 0)) || cred.Connection["url"] != audience {
		t.Errorf("got %+v", cred)
	}
	if want := `{"audience":"https://mail.example.com","type":"thread.read","args":{"thread":"42"}}`; string(req.Grant) != want {
		t.Errorf("the grant is %s", req.Grant)
	}
}

func TestTokensOfOneMomentAreStoredTogether(t *testing.T) {
	s, _ := subject(t)
	b := s.Open(t)
	keyAt := func(at time.Time) (place, hash string) {
		req := s.Request(t)
		req.Lease = binding.NewID('l', at)
		text := must(b.Issue(t.Context(), req)).Fields["token"].Reveal()
		key, sum := store.KeyOf(text), sha256.Sum256([]byte(text))
		place, ok := strings.CutSuffix(string(key), string(sum[:]))
		if !ok {
			t.Fatalf("key %x does not end with the token's hash", key)
		}
		return place, string(key.Hash())
	}
	place, hash := keyAt(now())
	samePlace, otherHash := keyAt(now())
	if laterPlace, _ := keyAt(now().Add(time.Millisecond)); place != samePlace || place == laterPlace || hash == otherHash {
		t.Errorf("got the places %q, %q and %q", place, samePlace, laterPlace)
	}
	if key := store.KeyOf("hvs.a-secret-that-has-a-dot-in-it"); len(key) != sha256.Size {
		t.Errorf("another kind of token has the key %q", key)
	}
}

func TestAnOpaqueTokenIsRandomAndCanBeTraced(t *testing.T) {
	config := token.Config{Audience: audience, Opaque: true}
	if err := config.Validate(); err == nil || !strings.Contains(err.Error(), "introspection_secret_file") {
		t.Errorf("without introspection: %v", err)
	}
	config.IntrospectionSecretFile = setting.File(filepath.Join(t.TempDir(), "secret"))
	must(0, os.WriteFile(string(config.IntrospectionSecretFile), []byte("sesame"), 0o600))
	b := must(config.Open(t.Context(), backendtest.Env(t, now)))
	s, _ := subject(t)
	req := s.Request(t)
	issue := func(b backends.Backend) string { return must(b.Issue(t.Context(), req)).Fields["token"].Reveal() }
	opaque, signed := issue(b), issue(s.Open(t))
	if opaque == issue(b) {
		t.Error("the token follows from its lease")
	}
	place := func(token string) string { return string(store.KeyOf(token)[:12]) }
	if place(opaque) != place(signed) {
		t.Errorf("it is stored at %q, and a JWT at %q", place(opaque), place(signed))
	}
	if found := config.Traits().TokenPattern.FindString("Bearer " + opaque + " was sent"); found != opaque {
		t.Errorf("in a log it is found as %q", found)
	}
}

func TestAuthenticate(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	open := func(config token.Config) (httpapi.Service, error) {
		b, err := config.Open(t.Context(), backendtest.Env(t, now))
		backend, _ := b.(httpapi.Service)
		return backend, err
	}
	config := token.Config{Audience: audience, IntrospectionSecretFile: setting.File(file)}
	for _, bad := range []token.Config{{}, config} {
		if _, err := open(bad); err == nil {
			t.Errorf("opened %+v, with no audience or no file", bad)
		}
	}
	must(0, os.WriteFile(file, []byte("\ufeffsesame\r\n"), 0o600))
	b, secretless := must(open(config)), must(open(token.Config{Audience: audience}))
	for guess, want := range map[string]bool{"sesame": true, "sesam": false, "sesame ": false, "": false} {
		if b.Authenticate(guess) != want || secretless.Authenticate(guess) {
			t.Errorf("%q: want %v, and false without a secret", guess, want)
		}
	}
	if b.Audience() != audience {
		t.Errorf("the audience is %q", b.Audience())
	}
}
