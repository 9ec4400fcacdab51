package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/faults"
)

// trap holds, for each step, the order for a fault to inject when that step is next reached.
type trap struct{ orders sync.Map }

// reach is called at each step. If there is an order for this step, it carries it out: fail, pause or kill.
func (t *trap) reach(step faults.Step, backend string) error {
	held, _ := t.orders.Load(step)
	order, armed := held.(faults.Order)
	otherBackend := backend != "" && order.Backend != "" && backend != order.Backend
	if !armed || otherBackend || !t.orders.CompareAndDelete(step, order) {
		return nil
	}
	report(faults.Report{Struck: &order})
	if order.Verb == faults.Fail {
		return errors.New("a fault struck " + string(step))
	}
	// Another thread may take the signal, so this one must not run on meanwhile.
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	strike := syscall.SIGKILL
	if order.Verb == faults.Pause {
		strike = syscall.SIGSTOP
	}
	if err := syscall.Kill(os.Getpid(), strike); err != nil {
		return err
	}
	<-continued
	return nil
}

// commitSteps tells transactions apart by the audit records that they write.
var commitSteps = map[audit.Event]struct{ before, after faults.Step }{
	audit.LeaseRequested: {faults.BeforeRequestCommit, faults.AfterRequestCommit},
	audit.LeaseIssued:    {faults.BeforeIssueCommit, faults.AfterIssueCommit},
	audit.TurnEnded:      {faults.BeforeEndCommit, faults.AfterEndCommit},
	audit.SessionEnded:   {faults.BeforeEndCommit, faults.AfterEndCommit},
	audit.AdminRevoked:   {faults.BeforeEndCommit, faults.AfterEndCommit},
	audit.LeaseReleased:  {faults.BeforeEndCommit, faults.AfterEndCommit},
	audit.LeaseEnded:     {faults.BeforeEndedCommit, faults.AfterEndedCommit},

	audit.AccountRefreshed:    {faults.BeforeRefreshCommit, faults.AfterRefreshCommit},
	audit.AccountDisconnected: {faults.BeforeDisconnectCommit, faults.AfterDisconnectCommit},
	audit.AccountErased:       {faults.BeforeErasureCommit, faults.AfterErasureCommit},
}

type trappedStore struct {
	store.Store
	trap *trap
}

func (t *trap) wrapStore(s store.Store) store.Store { return trappedStore{s, t} }

func (s trappedStore) Update(ctx context.Context, fn func(store.Tx) error) error {
	watched := &watchedTx{}
	err := s.Store.Update(ctx, func(tx store.Tx) error {
		watched.Tx = tx
		err := fn(watched)
		for _, r := range watched.records {
			if err == nil {
				err = s.trap.reach(commitSteps[r.Event].before, r.Backend)
			}
		}
		return err
	})
	for _, r := range watched.records {
		if err == nil {
			err = s.trap.reach(commitSteps[r.Event].after, r.Backend)
		}
	}
	if err == nil && watched.claimed {
		err = s.trap.reach(faults.AfterClaimCommit, "")
	}
	return err
}

type watchedTx struct {
	store.Tx
	records []audit.Record
	// claimed is true if it stores a claim on an account, which has no audit record.
	claimed bool
}

func (tx *watchedTx) PutPersonalAccount(a *store.PersonalAccount) {
	tx.claimed = a.Claim != ""
	tx.Tx.PutPersonalAccount(a)
}

func (tx *watchedTx) Append(r audit.Record) {
	tx.records = append(tx.records, r)
	tx.Tx.Append(r)
}

type trappedBackend struct {
	backends.Backend
	name string
	trap *trap
}

func (t *trap) wrapBackend(name string, b backends.Backend) backends.Backend {
	if _, local := b.(backends.Local); local {
		return b
	}
	return trappedBackend{b, name, t}
}

func (b trappedBackend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	record := req.Record
	req.Record = func(ctx context.Context, handle []byte) error {
		if err := record(ctx, handle); err != nil {
			return err
		}
		return b.trap.reach(faults.AfterHandleCommit, b.name)
	}
	cred, err := b.Backend.Issue(ctx, req)
	if err == nil {
		err = b.trap.reach(faults.AfterMint, b.name)
	}
	if err != nil {
		return backends.Credential{}, err
	}
	return cred, nil
}

func (b trappedBackend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	if err := b.trap.reach(faults.BeforeRevoke, b.name); err != nil {
		return "", err
	}
	how, err := b.Backend.Revoke(ctx, rev)
	if err == nil {
		err = b.trap.reach(faults.AfterRevoke, b.name)
	}
	if err != nil {
		return "", err
	}
	return how, nil
}
