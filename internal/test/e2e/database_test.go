package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

func TestARevocationOutlastsOutagesAndRestarts(t *testing.T) {
	t.Parallel()
	db := database{vaulttest.Start(t)}
	site := servertest.Start(t, db.options())
	sibling := newTask(t, site).acquire(t, readOrders)

	k := newTask(t, site)
	lease := k.acquire(t, readOrders)
	db.Postgres.Stop()
	revokeSession(t, site, k.ID, "0s").Want(202)
	k.await(t, lease, "revoking", true)
	if receipt := revokeSession(t, site, k.ID, "0s").Want(202).Has("leases.0.state", "revoking"); receipt.Text("leases.0.error") == "" {
		t.Errorf("the receipt does not say what is wrong: %s", receipt.Body)
	}
	db.Postgres.Start()
	k.await(t, lease, "ended", false)
	if db.try(lease, selectOrders) == nil {
		t.Error("the login works after the database's outage")
	}

	k, lease, deaths := db.connected(t, site, 0, "running")
	db.Vault.Seal()
	sealed := time.Now()
	revokeSession(t, site, k.ID, "0s").Want(202)
	k.await(t, lease, "revoking", true)
	wantKilled(t, "running", deaths[0], sealed) // The issuer needs no Vault for that, but cannot disable the login.
	site.Stop()
	db.Vault.Unseal()
	again, err := db.watch(t, lease, "running")
	expect.OK(t, err)
	restarted := time.Now()
	site.Start(t)
	wantKilled(t, "running", again, restarted)
	k.await(t, lease, "ended", false)
	expect.OK(t, db.try(sibling, selectOrders))
}

// afterMint runs a function between a backend's mint and the issuer's hearing of it.
type afterMint struct {
	backends.Backend
	run atomic.Pointer[func()]
}

func (a *afterMint) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	cred, err := a.Backend.Issue(ctx, req)
	if run := a.run.Swap(nil); run != nil {
		(*run)()
	}
	return cred, err
}

func TestCompletionRacingAMintLeavesNoLogin(t *testing.T) {
	t.Parallel()
	db, hook := database{vaulttest.Start(t)}, &afterMint{}
	opts := db.options()
	opts.Server.WrapBackend = func(_ string, b backends.Backend) backends.Backend {
		hook.Backend = b
		return hook
	}
	site := servertest.Start(t, opts)
	sibling := newTask(t, site).acquire(t, readOrders)
	logins := func() int { return db.count(t, "SELECT count(*) FROM pg_roles WHERE rolcanlogin") }
	before := logins()
	mint := func(k task, outcome chan<- error) {
		_, err := k.turn.Acquire(t.Context(), readOrders)
		outcome <- err
	}

	// The narrowest case, forced: the login exists, and the end commits before the lease is active.
	k, minted, proceed, outcome := newTask(t, site), make(chan struct{}), make(chan struct{}), make(chan error, 8)
	hook.run.Store(new(func() { close(minted); <-proceed }))
	go mint(k, outcome)
	<-minted
	during, receipt := logins(), revokeSession(t, site, k.ID, "0s")
	close(proceed)
	receipt.Want(202)
	if err := <-outcome; client.Reason(err) != "session_ended" || during != before+1 {
		t.Errorf("the mint made %d logins, and gave %v", during-before, err)
	}

	for range 4 {
		k := newTask(t, site)
		for range cap(outcome) {
			go mint(k, outcome)
		}
		expect.OK(t, <-outcome)
		_, err := k.Complete(t.Context())
		expect.OK(t, err)
		for range cap(outcome) - 1 {
			if err := <-outcome; err != nil && client.Reason(err) != "session_ended" {
				t.Error(err)
			}
		}
	}
	testenv.Eventually(t, "every login to go", func() error {
		if logins() != before {
			return errors.New("some remain")
		}
		return nil
	})
	expect.OK(t, db.try(sibling, selectOrders))
}
