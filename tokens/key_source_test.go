package tokens

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/jwks"
)

// fakeProvider serves discovery and keys over TLS, to callers with its bearer token.
type fakeProvider struct {
	clock
	config    ProviderConfig
	discovery object
	fetches   atomic.Int64
	jwks      atomic.Pointer[http.HandlerFunc]
}

func startProvider(t *testing.T, key *Key) *fakeProvider {
	p := &fakeProvider{}
	p.publish(key.JWKS())
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer planted":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/app/.well-known/openid-configuration":
			_, _ = w.Write(encode(p.discovery))
		case r.URL.Path == "/keys":
			p.fetches.Add(1)
			(*p.jwks.Load())(w, r)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	p.discovery = object{"issuer": server.URL + "/app/", "jwks_uri": server.URL + "/keys"}
	p.config = ProviderConfig{
		Name: "corp", For: Principal, Issuer: server.URL + "/app/", Audience: "issuer",
		CAFile: tempFile(t, asPEM("CERTIFICATE", server.Certificate().Raw)), JWKSTokenFile: tempFile(t, []byte("planted\r\n")),
	}
	return p
}

func (p *fakeProvider) answer(h http.HandlerFunc) { p.jwks.Store(&h) }

func (p *fakeProvider) publish(jwks []byte) {
	p.answer(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(jwks) })
}

func (p *fakeProvider) open() *Providers {
	return must(NewProviders([]ProviderConfig{p.config}, p.now))
}

func login(ctx context.Context, ps *Providers, key *Key) error {
	_, err := ps.Verify(ctx, Principal, signed(key, with(alice, object{"iss": ps.all[0].Issuer})), loopback)
	return err
}

func TestKeysRotateAtAURL(t *testing.T) {
	old, next := must(NewKey()), must(NewKey())
	p := startProvider(t, old)
	ps := p.open()
	if p.fetches.Load() != 0 {
		t.Error("construction used the network")
	}
	expect(t, login(t.Context(), ps, old), "")
	p.publish(setOf(decode(old.jwk), decode(next.jwk)))
	p.advance(5 * time.Second)
	expect(t, login(t.Context(), ps, next), "")

	p.publish(next.JWKS())
	p.advance(5*time.Minute - time.Second)
	expect(t, login(t.Context(), ps, old), "")
	p.advance(time.Second)
	expect(t, login(t.Context(), ps, old), "no key")
	expect(t, login(t.Context(), ps, next), "")

	p.publish([]byte(`{"keys":[]}`))
	p.advance(5 * time.Minute)
	expect(t, login(t.Context(), ps, next), "unusable")
}

func TestKeysRotateInAFile(t *testing.T) {
	var c clock
	old, next := must(NewKey()), must(NewKey())
	config := offline(t, "corp", old.JWKS())
	ps := must(NewProviders([]ProviderConfig{config}, c.now))
	put(t, string(config.JWKSFile), []byte(`{"ke`))
	c.advance(time.Second)
	expect(t, login(t.Context(), ps, old), "")
	put(t, string(config.JWKSFile), next.JWKS())
	c.advance(time.Second)
	expect(t, login(t.Context(), ps, next), "")
	expect(t, login(t.Context(), ps, old), "no key")
}

func TestFloodOfUnknownKeyIDsIsOneFetch(t *testing.T) {
	key := must(NewKey())
	p := startProvider(t, key)
	ps := p.open()
	claims := encode(with(alice, object{"iss": p.config.Issuer}))
	for round := range int64(2) {
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() {
				_, err := ps.Verify(t.Context(), Principal, signedAs(key, object{"alg": "ES256", "kid": strconv.Itoa(i)}, claims), loopback)
				if !errors.Is(err, jwks.ErrNoSuchKey) {
					t.Errorf("got %v", err)
				}
			})
		}
		wg.Wait()
		expect(t, login(t.Context(), ps, key), "")
		if got := p.fetches.Load(); got != round+1 {
			t.Fatalf("%d fetches after round %d", got, round)
		}
		p.advance(5 * time.Second)
	}
}

func TestCachedKeysOutlastAShortOutage(t *testing.T) {
	key := must(NewKey())
	p := startProvider(t, key)
	ps := p.open()
	expect(t, login(t.Context(), ps, key), "")
	p.answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	p.advance(time.Hour)
	expect(t, login(t.Context(), ps, key), "")
	expect(t, login(t.Context(), ps, must(NewKey())), "unavailable")
	p.advance(time.Second)
	expect(t, login(t.Context(), ps, key), "answered 503")
	if got := p.fetches.Load(); got != 2 {
		t.Errorf("%d fetches", got)
	}
	p.publish(key.JWKS())
	p.advance(5 * time.Second)
	expect(t, login(t.Context(), ps, key), "")
}

func TestCallerThatLeavesDoesNotEndTheFetch(t *testing.T) {
	key := must(NewKey())
	p := startProvider(t, key)
	ps := p.open()
	ctx, leave := context.WithCancel(t.Context())
	release := make(chan struct{})
	p.answer(func(w http.ResponseWriter, _ *http.Request) {
		leave()
		<-release
		_, _ = w.Write(key.JWKS())
	})
	err := login(ctx, ps, key)
	close(release)
	expect(t, err, "in time")
	expect(t, login(t.Context(), ps, key), "")
}

func TestFetchFaultsHaveTwoReaders(t *testing.T) {
	key := must(NewKey())
	good := startProvider(t, key)
	good.config.JWKSURL, good.discovery = good.discovery["jwks_uri"].(string), nil
	if faults := good.open().Check(t.Context()); len(faults) != 1 || faults["corp"] != nil {
		t.Fatalf("a working jwks_url gave %v", faults)
	}
	for name, c := range map[string]struct {
		damage           func(*fakeProvider)
		caller, operator string
	}{
		"private CA":     {func(p *fakeProvider) { p.config.CAFile = "" }, "ca_file", "x509"},
		"no login":       {func(p *fakeProvider) { p.config.JWKSTokenFile = "" }, "401", "jwks_token_file"},
		"trailing slash": {func(p *fakeProvider) { p.config.Issuer = strings.TrimSuffix(p.config.Issuer, "/") }, "another issuer", `/app" and the provider says "https`},
		"no jwks_uri":    {func(p *fakeProvider) { delete(p.discovery, "jwks_uri") }, "jwks_uri", "missing"},
		"downgrade": {func(p *fakeProvider) {
			p.discovery["jwks_uri"] = strings.Replace(p.config.Issuer, "https", "http", 1)
		}, "jwks_uri", "plain HTTP"},
		"redirect": {func(p *fakeProvider) { p.answer(http.RedirectHandler("/keys", http.StatusFound).ServeHTTP) }, "302", "redirect"},
		"a page":   {func(p *fakeProvider) { p.publish([]byte("<html>planted")) }, "unusable", "list named keys"},
		"huge":     {func(p *fakeProvider) { p.publish(append(key.JWKS(), bytes.Repeat([]byte(" "), 1<<20)...)) }, "1 MiB", "/keys"},
		"hangs up": {func(p *fakeProvider) {
			p.answer(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		}, "did not answer", "/keys"},
	} {
		t.Run(name, func(t *testing.T) {
			p := startProvider(t, key)
			c.damage(p)
			ps := p.open()
			err, fault := login(t.Context(), ps, key), ps.Check(t.Context())["corp"]
			expect(t, err, c.caller)
			expect(t, fault, c.operator)
			if !errors.Is(err, ErrUnavailable) || strings.Contains(err.Error(), "127.0.0.1") || strings.Contains(fault.Error(), "planted") {
				t.Errorf("the caller reads %v, and the operator %v", err, fault)
			}
		})
	}
}
