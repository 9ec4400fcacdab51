// Package backendtest is the suite that every backend passes. It proves a
// revocation by using the credential and being refused while a sibling works.
package backendtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
)

// Subject is a backend under test, with a way to use its credentials.
type Subject struct {
	// Open returns a new instance over the same service and ledger, as after a restart.
	Open func(t *testing.T) backends.Backend
	// Call and Grant are something that the backend can mint. Grant is compiled.
	Call  binding.Call
	Grant backends.Grant
	// Use does what the grant allows, and returns nil if the service let it.
	Use func(backends.Credential) error
	// Overreach tries something beside the grant, and returns nil if the service let it.
	Overreach func(backends.Credential) error
	// Now is the backend's clock, and WaitUntil lets it reach a time. They default
	// to the real clock.
	Now       func() time.Time
	WaitUntil func(time.Time)
	// LeaseEnded stands for the issuer's own record, for a backends.Local.
	LeaseEnded func(lease string)
}

// Run tests s against the contract.
func Run(t *testing.T, s Subject) {
	t.Run("works inside its grant only", s.staysInsideGrant)
	t.Run("revocation spares a sibling and can be repeated", s.revokesOne)
	t.Run("another instance revokes from the handle", s.revokesAfterRestart)
	t.Run("concurrent leases are separate", s.keepsLeasesApart)
}

func (s Subject) staysInsideGrant(t *testing.T) {
	b := s.Open(t)
	req, cred := s.Issue(t, b)
	if err := s.Use(cred); err != nil {
		t.Errorf("the granted use was refused: %v", err)
	}
	if s.Overreach(cred) == nil {
		t.Error("a use outside the grant was allowed")
	}
	if _, local := b.(backends.Local); cred.Name == "" || !local && len(cred.Handle) == 0 || !cred.ValidUntil.After(s.now()) {
		t.Errorf("name %q, handle or valid_until %v is missing", cred.Name, cred.ValidUntil)
	}
	public := fmt.Sprint(cred.Name, cred.Connection, cred.Fields, string(req.Grant))
	for _, field := range []string{"password", "token", "secret_access_key", "session_token"} {
		if value := cred.Fields[field]; !value.IsZero() && strings.Contains(public, value.Reveal()) {
			t.Errorf("the %s shows in a part that is logged", field)
		}
	}
	s.Revoke(t, b, req, cred)
}

func (s Subject) revokesOne(t *testing.T) {
	b := s.Open(t)
	req, cred := s.Issue(t, b)
	siblingReq, sibling := s.Issue(t, b)
	if err := s.Use(cred); err != nil {
		t.Fatalf("refused before revocation: %v", err)
	}
	for range 2 {
		s.Revoke(t, b, req, cred)
		if s.Use(cred) == nil {
			t.Error("the credential works after its revocation was reported")
		}
		if err := s.Use(sibling); err != nil {
			t.Errorf("the sibling was refused: %v", err)
		}
	}
	s.Revoke(t, b, siblingReq, sibling)
}

func (s Subject) revokesAfterRestart(t *testing.T) {
	first := s.Open(t)
	req, cred := s.Issue(t, first)
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	if err := s.Use(cred); err != nil {
		t.Fatalf("closing the backend ended a credential: %v", err)
	}
	s.Revoke(t, s.Open(t), req, cred)
	if s.Use(cred) == nil {
		t.Error("the credential works after its revocation was reported")
	}
}

func (s Subject) keepsLeasesApart(t *testing.T) {
	const n = 8
	b := s.Open(t)
	var reqs [n]backends.Request
	var creds [n]backends.Credential
	var errs [n]error
	var wg sync.WaitGroup
	for i := range n {
		reqs[i] = s.Request(t)
		wg.Go(func() { creds[i], errs[i] = b.Issue(t.Context(), reqs[i]) })
	}
	wg.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		t.Fatal(err)
	}
	for i := 0; i < n; i += 2 {
		s.Revoke(t, b, reqs[i], creds[i])
	}
	for i, cred := range creds {
		if err, revoked := s.Use(cred), i%2 == 0; revoked != (err != nil) {
			t.Errorf("lease %d: revoked is %v, and its use gave %v", i, revoked, err)
		}
	}
	for i := 1; i < n; i += 2 {
		s.Revoke(t, b, reqs[i], creds[i])
	}
}

// Request returns a request for a new five-minute lease.
func (s Subject) Request(t testing.TB) backends.Request {
	t.Helper()
	grant, err := s.Grant.Render(s.Call.Args)
	if err != nil {
		t.Fatal(err)
	}
	return backends.Request{
		Lease: "l" + strings.ToLower(rand.Text()[:19]), Session: "s0123456789abcdefghj", Turn: 1,
		Principal: "corp:alice", Agents: []string{"fleet:review-agent[bot]"},
		Call: s.Call, Grant: grant, ExpiresAt: s.now().Add(5 * time.Minute),
		Record: func(context.Context, []byte) error { return nil },
	}
}

// Issue mints a credential or fails the test.
func (s Subject) Issue(t testing.TB, b backends.Backend) (backends.Request, backends.Credential) {
	t.Helper()
	req := s.Request(t)
	cred, err := b.Issue(t.Context(), req)
	if err != nil {
		t.Fatalf("Issue: %v", err)
	}
	return req, cred
}

// Revoke repeats the revocation as the issuer would, for as long as the backend
// names a time to try again.
func (s Subject) Revoke(t testing.TB, b backends.Backend, req backends.Request, cred backends.Credential) backends.How {
	t.Helper()
	if _, local := b.(backends.Local); local {
		s.LeaseEnded(req.Lease)
		return backends.Accepted
	}
	for attempt := 1; ; attempt++ {
		how, err := b.Revoke(t.Context(), backends.Revocation{Lease: req.Lease, Session: req.Session, Turn: req.Turn, Handle: cred.Handle})
		retry, later := errors.AsType[*backends.RetryError](err)
		switch {
		case err == nil && how != "":
			return how
		case !later || attempt == 200:
			t.Fatalf("Revoke gave %q, %v", how, err)
		case s.WaitUntil != nil:
			s.WaitUntil(retry.At)
		default:
			time.Sleep(time.Until(retry.At))
		}
	}
}

func (s Subject) now() time.Time {
	if s.Now != nil {
		return s.Now()
	}
	return time.Now()
}
