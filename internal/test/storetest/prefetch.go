package storetest

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// racePrefetched runs a transaction for each Prefetch, all at once and on both replicas. fn has the family's lock.
func (s suite) racePrefetched(all []store.Prefetch, fn func(store.Prefetch, store.Tx) error) {
	s.Helper()
	errs := make([]error, len(all))
	var wg sync.WaitGroup
	for i, p := range all {
		wg.Go(func() {
			errs[i] = s.stores[i%2].Update(store.WithPrefetch(s.Context(), p), func(tx store.Tx) error {
				if _, err := tx.LockFamily(binding.RootID(p.Session)); err != nil {
					return err
				}
				tx.Append(audit.Record{Time: epoch, Session: p.Session})
				return fn(p, tx)
			})
		})
	}
	wg.Wait()
	s.ok(errors.Join(errs...))
}

// prefetch has each proof and each call come several times, on the same replica and on the other.
func (s suite) prefetch() {
	const sessions, proofs = 3, 24
	var all []store.Prefetch
	for i := range byte(4 * proofs) {
		id := fmt.Sprint("s", i/4%sessions)
		all = append(all, store.Prefetch{
			Session: id, Proof: binding.Proof{Key: "k", ID: [16]byte{i / 4}, ForgetAt: at(10)}, Call: lease("l"+id, id, store.Active).CallKey,
		})
	}
	for i := range sessions {
		s.write(func(tx store.Tx) { tx.CreateSession(session(fmt.Sprint("s", i))) })
	}
	var fresh, first atomic.Int32
	s.racePrefetched(all, func(p store.Prefetch, tx store.Tx) error {
		for range 2 {
			if ok, _ := tx.UseOnce(p.Proof.ID, p.Proof.ForgetAt); ok {
				fresh.Add(1)
			}
			if _, err := tx.LeaseOfCall(p.Call); errors.Is(err, store.ErrNotFound) {
				first.Add(1)
				tx.CreateLease(lease(p.Call.CallID, p.Session, store.Active))
			}
		}
		return nil
	})
	s.gives([]int32{proofs, sessions})([]int32{fresh.Load(), first.Load()}, nil)
	s.checkChain(len(all))
}

// prefetchedRecords loses a count if a transaction is given a record as it was before another changed it.
func (s suite) prefetchedRecords() {
	const root, child, transactions = "s1", "s1.1.x", 64
	s.write(func(tx store.Tx) {
		tx.CreateSession(session(root))
		tx.CreateSession(session(child))
		tx.CreateLease(lease("l1", child, store.Active))
	})
	all := make([]store.Prefetch, transactions)
	for i := range all {
		all[i] = store.Prefetch{Session: child, Lease: "l1"}
	}
	s.racePrefetched(all, func(p store.Prefetch, tx store.Tx) error {
		for _, id := range []string{root, child} {
			found, err := tx.Session(id)
			if err != nil {
				return err
			}
			found.Turn.N++
			tx.SaveSession(found)
		}
		l, err := tx.Lease(p.Lease)
		if err == nil {
			l.Uses++
			tx.SaveLease(l)
		}
		return err
	})
	for _, id := range []string{root, child} {
		found, err := s.read.Session(id)
		s.ok(err)
		s.gives(transactions)(found.Turn.N, nil)
	}
	l, err := s.read.Lease("l1")
	s.ok(err)
	s.gives(transactions)(l.Uses, nil)
}
