// Package backendtest is the conformance suite that every backend passes. It judges a backend by what the real
// service does: a revocation counts only if the credential is then refused, while a sibling (the credential of
// another lease) still works.
//
// Run checks that a credential stays inside its grant, that any instance can revoke it and repeat that, that a
// failed or interrupted Issue can be revoked, that open connections end or a caveat says that they may not, and
// that no secret leaks.
package backendtest

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"regexp"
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
	// Use does what the grant allows, and returns nil if the service allowed it.
	Use func(backends.Credential) error
	// Overreach tries something outside the grant, and returns nil if the service allowed it.
	Overreach func(backends.Credential) error
	// Now is the backend's clock. WaitUntil returns once that clock has reached a time, and may simply move a fake
	// clock. Both default to the real clock.
	Now       func() time.Time
	WaitUntil func(time.Time)
	// LeaseEnded is needed only for a backends.Local. It stands in for the issuer, and records that a lease has
	// ended, so that Use refuses its credential.
	LeaseEnded func(lease string)

	// Exists is optional. It asks the service whether it still holds a usable credential for the request's lease,
	// which lets the suite demand that a failed Issue leaves nothing once it is revoked. Leave it nil if the service
	// cannot be asked, or if the backend can only let an undelivered credential lapse, as the contract allows.
	Exists func(req backends.Request) bool
	// Connect is optional, and is for a service whose connections can outlive the credential that opened them. It
	// opens one, and closes it when the test ends. use returns nil if that same connection still works; it must not
	// reconnect. It may outlive a revocation only if Revoke gave a caveat.
	Connect func(t *testing.T, cred backends.Credential) (use func() error)
	// Public names the credential's fields that are not secret, apart from username and access_key_id. The value of
	// every other field must not appear in any text that is shown, logged or put in the ledger.
	Public []string
	// SecretPattern is optional, and matches any secret that the backend mints. With it the suite also finds the leak
	// of one that it never got, because Issue failed. Without it, it knows those only from handles that are JSON.
	SecretPattern *regexp.Regexp
	// Deliver is optional, and is the driver's. With it the suite searches the parts of a delivery that are shown.
	Deliver func(backends.Credential) backends.Delivery

	evidence *evidence
}

// Run tests s against the contract. If the backend was opened with an Env of t or of the test that is passed to
// Open, its log and its ledger are searched for secrets too.
func Run(t *testing.T, s Subject) {
	s.evidence = newEvidence(s.Public)
	open := s.Open
	s.Open = func(t *testing.T) backends.Backend {
		b := open(t)
		maps.Copy(s.evidence.outputs, outputsOf(t))
		return b
	}
	t.Run("works inside its grant only", s.staysInsideGrant)
	t.Run("revocation spares a sibling and can be repeated", s.revokesOne)
	t.Run("another instance revokes from the handle", s.revokesAfterRestart)
	t.Run("concurrent leases are separate", s.keepsLeasesApart)
	t.Run("a failed or interrupted Issue is revoked", s.revokesAfterFailedIssue)
	if s.Connect != nil {
		t.Run("revocation ends open connections", s.endsOpenConnections)
	}
	t.Run("no secret leaks", s.leaksNoSecret)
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
	if cred.Name == "" || !isLocal(b) && len(cred.Handle) == 0 || !cred.ValidUntil.After(s.now()) {
		t.Errorf("name %q, handle or valid_until %v is missing", cred.Name, cred.ValidUntil)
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
		wg.Go(func() {
			creds[i], errs[i] = b.Issue(t.Context(), reqs[i])
			s.evidence.addIssue(reqs[i], creds[i], errs[i])
		})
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
	return req, s.mustIssue(t, b, req)
}

func (s Subject) mustIssue(t testing.TB, b backends.Backend, req backends.Request) backends.Credential {
	t.Helper()
	cred, err := b.Issue(t.Context(), req)
	s.evidence.addIssue(req, cred, err)
	if err != nil {
		t.Fatalf("Issue: %v", err)
	}
	return cred
}

// Revoke repeats the revocation as the issuer would, for as long as the backend
// names a time to try again.
func (s Subject) Revoke(t testing.TB, b backends.Backend, req backends.Request, cred backends.Credential) backends.How {
	t.Helper()
	how, _ := s.revoke(t, b, req, cred)
	return how
}

// revoke is Revoke, and also returns the caveat of the attempt that succeeded.
func (s Subject) revoke(
	t testing.TB, b backends.Backend, req backends.Request, cred backends.Credential,
) (backends.How, string) {
	t.Helper()
	if isLocal(b) {
		s.LeaseEnded(req.Lease)
		return backends.Accepted, ""
	}
	for attempt := 1; ; attempt++ {
		how, caveat, err := s.revokeOnce(t.Context(), b, req, cred)
		retry, later := errors.AsType[*backends.RetryError](err)
		switch {
		case err == nil && how != "":
			return how, caveat
		case !later || attempt == 200:
			t.Fatalf("Revoke gave %q, %v", how, err)
		case s.WaitUntil != nil:
			s.WaitUntil(retry.At)
		default:
			time.Sleep(time.Until(retry.At))
		}
	}
}

func (s Subject) revokeOnce(
	ctx context.Context, b backends.Backend, req backends.Request, cred backends.Credential,
) (how backends.How, caveat string, err error) {
	how, err = b.Revoke(ctx, backends.Revocation{
		Lease: req.Lease, Session: req.Session, Turn: req.Turn, Handle: cred.Handle,
		Caveat: func(sentence string) { caveat = sentence },
	})
	s.evidence.addText("an error from Revoke", err)
	s.evidence.addText("a caveat", caveat)
	return how, caveat, err
}

func isLocal(b backends.Backend) bool {
	_, local := b.(backends.Local)
	return local
}

func (s Subject) now() time.Time {
	if s.Now != nil {
		return s.Now()
	}
	return time.Now()
}
