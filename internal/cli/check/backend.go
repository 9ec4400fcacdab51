package check

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	backendTimeout = 90 * time.Second
	// trialTTL is short, so that a credential that cannot be revoked is soon dead anyway.
	trialTTL = 5 * time.Second
	// revokeTimeout is longer than trialTTL plus the ten seconds that a new GitHub token takes to spread.
	revokeTimeout  = 20 * time.Second
	revokeAttempts = 3
	retryPause     = 200 * time.Millisecond

	caveatWarning = "its receipts will have a caveat: %s"
)

// AccountActions returns the actions of a backend, and of the others that have its account at the service.
func AccountActions(cfg *config.Config, of config.Backend) []backends.Action {
	account := func(b config.Backend) string {
		if describer, ok := b.Driver.(backends.Describer); ok {
			return describer.Traits().Account
		}
		return ""
	}
	sharing := map[string]bool{}
	for _, b := range cfg.Backends {
		sharing[b.Name] = b.Name == of.Name || account(b) != "" && account(b) == account(of)
	}
	return slices.DeleteFunc(slices.Clone(cfg.Actions), func(a backends.Action) bool { return !sharing[a.Backend] })
}

// backend opens a backend, runs its own checks, and then mints and revokes one trial credential.
func (c checker) backend(ctx context.Context, f *findings, configured config.Backend) {
	actions := slices.DeleteFunc(slices.Clone(c.cfg.Actions), func(a backends.Action) bool {
		return a.Backend != configured.Name
	})
	if describer, ok := configured.Driver.(backends.Describer); ok && describer.Traits().Caveat != "" {
		f.add(Warning, caveatWarning, describer.Traits().Caveat)
	}
	if c.offline {
		f.add(Skipped, "not opened, so nothing was minted: offline")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, backendTimeout)
	defer cancel()
	// No service trusts this key, so what it signs is worth nothing.
	key, err := tokens.NewKey()
	if err != nil {
		f.add(Fatal, "%v", err)
		return
	}
	b, err := configured.Driver.Open(ctx, backends.Env{
		Name: configured.Name, URL: c.cfg.URL, Log: slog.New(slog.DiscardHandler), Now: time.Now,
		Ledger: noLedger{}, Sign: key.Sign,
		Ended:   func(context.Context, string, int) (bool, bool) { return false, false },
		Sandbox: func() backends.Sandbox { return server.Sandbox(c.cfg) },
	})
	if err != nil {
		f.add(Fatal, "%v", err)
		return
	}
	defer b.Close()
	if checker, ok := b.(backends.Checker); ok {
		for _, finding := range checker.Check(ctx, AccountActions(c.cfg, configured)) {
			level, message := Warning, finding.Message
			if finding.Fatal {
				level = Fatal
			}
			if finding.Action != "" {
				message = finding.Action + ": " + message
			}
			f.add(level, "%s", message)
		}
	}
	if Failed(f.results) {
		f.add(Skipped, "no trial credential was minted, because of the above")
	} else if t, ok := chooseTrial(f, actions); ok {
		t.run(ctx, f, b)
	}
}

// run mints the trial's credential and revokes it. If the mint fails, it revokes whatever that may have left behind.
func (t trial) run(ctx context.Context, f *findings, b backends.Backend) {
	const name = "issuer:check"
	now := time.Now()
	rev := backends.Revocation{Lease: binding.NewID('l', now), Session: binding.NewID('s', now), Turn: 1}
	credential, err := b.Issue(ctx, backends.Request{
		Lease: rev.Lease, Session: rev.Session, Turn: rev.Turn, Principal: name, Agents: []string{name},
		Call: t.call, Grant: t.grant, ExpiresAt: now.Add(trialTTL),
		Record: func(_ context.Context, handle []byte) error {
			rev.Handle = handle
			return nil
		},
	})
	if err != nil {
		if _, refused := errors.AsType[*backends.RefusedError](err); refused && t.madeUp {
			f.add(Skipped, "%s was refused, perhaps for its made-up arguments; give each an example: %v", t.call, err)
		} else {
			f.add(Fatal, "cannot mint %s: %v", t.call, err)
		}
		if rev.Handle == nil {
			return
		}
		if _, err := revoke(ctx, b, rev); err != nil {
			f.add(Warning, "what the failed mint left behind, which nobody holds, was not revoked: %v", err)
		}
		return
	}
	if _, local := b.(backends.Local); local {
		f.add(OK, "minted %s; such a token dies with its lease wherever the service asks the issuer", t.call)
		return
	}
	var caveat string
	rev.Handle, rev.Caveat = credential.Handle, func(sentence string) { caveat = sentence }
	how, err := revoke(ctx, b, rev)
	retry, _ := errors.AsType[*backends.RetryError](err)
	switch until := timestamp(credential.ValidUntil); {
	case err == nil && how == backends.Expired:
		f.add(OK, "minted %s, which lapsed at its deadline", t.call)
	case err == nil:
		f.add(OK, "minted and revoked %s (%s)", t.call, how)
	case errors.Is(err, errNoLedger):
		f.add(OK, "minted %s", t.call)
		f.add(Skipped, "it was not revoked, as only a running issuer could clear up after that; "+
			"nobody holds it, and it lapses at %s", until)
	case retry != nil && retry.Expected:
		f.add(Warning, "minted %s, but did not wait for its end: %v; nobody holds it, and it lapses at %s",
			t.call, err, until)
	default:
		f.add(Fatal, "minted %s, but cannot revoke it: %v; nobody holds %s, and it lapses at %s",
			t.call, err, credential.Name, until)
	}
	if err == nil && caveat != "" {
		f.add(Warning, caveatWarning, caveat)
	}
}

// revoke revokes a trial credential, even after an interrupt. It retries when the backend asks it to, until
// revokeTimeout, and gives up after revokeAttempts other failures.
func revoke(ctx context.Context, b backends.Backend, rev backends.Revocation) (backends.How, error) {
	deadline := time.Now().Add(revokeTimeout)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	for failures := 0; ; {
		how, err := b.Revoke(ctx, rev)
		next := time.Now().Add(retryPause)
		if retry, ok := errors.AsType[*backends.RetryError](err); !ok {
			failures++
		} else if retry.At.After(next) {
			next = retry.At
		}
		if err == nil || errors.Is(err, errNoLedger) || failures == revokeAttempts || !next.Before(deadline) {
			return how, err
		}
		time.Sleep(time.Until(next))
	}
}

var errNoLedger = errors.New("a check keeps no ledger")

// noLedger is a ledger that is empty and refuses writes. Sharing the real one would disturb a running issuer. One in
// memory would let a backend create things, such as a Deny on an AWS role, that nobody would remember to remove.
type noLedger struct{}

func (noLedger) Put(context.Context, string, []byte, time.Time) error { return errNoLedger }

func (noLedger) List(context.Context, string) (map[string][]byte, error) { return nil, nil }

func (noLedger) Exclusive(context.Context, string, func(context.Context) error) error {
	return errNoLedger
}
