// Package storetest is the conformance suite for store.Store. An implementation that passes it keeps records whole,
// undoes failed transactions, and locks correctly between two replicas.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Run tests the empty stores that open returns. It gives two handles on the same
// state, as two replicas would have, or one handle twice.
func Run(t *testing.T, open func(*testing.T) (a, b store.Store)) {
	for name, test := range map[string]func(suite){
		"records come back whole":           suite.roundTrip,
		"a failed transaction is undone":    suite.rollback,
		"a call has one lease":              suite.oneLease,
		"a family's lock serialises":        suite.familyLock,
		"admission excludes a block":        suite.admissionLock,
		"families are locked or left out":   suite.tryLockFamilies,
		"a long transaction is chained":     suite.longChain,
		"a prefetch changes no answer":      suite.prefetch,
		"prefetched records are current":    suite.prefetchedRecords,
		"an id is used once":                suite.useOnce,
		"filters select and pages follow":   suite.filters,
		"StopLeases agrees with Stop":       suite.stopLeases,
		"a due lease is claimed once":       suite.claim,
		"the audit log is chained":          suite.chain,
		"ledgers are separate and can lock": suite.ledger,
		"accounts come back whole":          suite.accountRoundTrip,
		"accounts are selected and paged":   suite.accountFilters,
		"an account's lock serialises":      suite.accountLock,
	} {
		t.Run(name, func(t *testing.T) {
			a, b := open(t)
			test(suite{t, [2]store.Store{a, b}, a.Read(t.Context())})
		})
	}
}

type suite struct {
	*testing.T
	stores [2]store.Store
	read   store.Reader
}

var epoch = time.Date(2026, 3, 29, 1, 2, 3, 4e6, time.UTC)

func at(seconds int) time.Time { return epoch.Add(time.Duration(seconds) * time.Second) }

func session(id string) *store.Session {
	return &store.Session{ID: id, Principal: "corp:alice", Agents: []string{"fleet:bot"}, CreatedAt: epoch, DueAt: at(60)}
}

func lease(id, session string, state store.State) *store.Lease {
	return &store.Lease{
		ID: id, CallKey: store.CallKey{Session: session, Turn: 1, CallID: id, Action: "read"}, Backend: "db",
		Principal: "corp:alice", Agents: []string{"fleet:bot"}, State: state, StopAt: at(300), DueAt: at(300),
	}
}

func (s suite) write(fn func(store.Tx)) {
	s.Helper()
	s.ok(s.stores[0].Update(s.Context(), func(tx store.Tx) error { fn(tx); return nil }))
}

// race runs n transactions at once, through both handles.
func (s suite) race(n int, fn func(i int, tx store.Tx) error) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = s.stores[i%2].Update(s.Context(), func(tx store.Tx) error { return fn(i, tx) }) })
	}
	wg.Wait()
	return errs
}

func (s suite) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// gives returns a check that a look-up gave want.
func (s suite) gives(want any) func(any, error) {
	return func(got any, err error) {
		s.Helper()
		s.ok(err)
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(store.Lease{}, "StoredBytes"), cmpopts.IgnoreFields(store.Session{}, "StoredBytes")); diff != "" {
			s.Errorf("-want +got:\n%s", diff)
		}
	}
}

func (s suite) missing(_ any, err error) {
	s.Helper()
	if !errors.Is(err, store.ErrNotFound) {
		s.Errorf("got %v, want ErrNotFound", err)
	}
}

func (s suite) roundTrip() {
	const text = `Zoë's "task"; -- ? $1 %`
	sess := session("s1")
	sess.Task, sess.Seen = text, map[string]int{"private": 2}
	sess.Claims = binding.Args{"tenant": int64(1<<53 - 1), "teams": []any{text}, "none": []any{}}
	// An empty list allows nothing, and must not come back as no list, which allows all.
	sess.Scope.Limits = binding.Limits{}
	sess.Turn = store.Turn{N: 3, Open: true, Intent: store.Budget{
		Limits:  binding.Limits{{Type: "read", Args: binding.Args{"n": []any{int64(1<<53 - 1)}, "none": []any{}}, MaxCalls: new(0)}},
		Charged: map[int]int{0: 1},
	}}
	l := lease("l1", "s1", store.Active)
	l.CallID, l.Args, l.TokenKey, l.Sealed, l.KeyID = text, binding.Args{"ok": true, "s": text}, []byte{0, 1}, []byte{0, 0xff}, "k"
	block := &store.Block{ID: "b1", Agent: text, ExpiresAt: at(10)}
	approval := &store.Approval{ID: "a1", CallKey: l.CallKey, Agents: l.Agents, Grant: []byte(`{"a":1}`), Verdict: store.Undecided, CreatedAt: epoch, ExpiresAt: at(10)}
	s.write(func(tx store.Tx) {
		tx.CreateSession(sess)
		tx.CreateLease(l)
		tx.PutBlock(block)
		tx.PutApproval(approval)
	})
	s.gives(sess)(s.read.Session("s1"))
	s.gives(l)(s.read.Lease("l1"))
	s.gives(l)(s.read.LeaseOfCall(l.CallKey))
	s.gives(l)(s.read.LeaseOfToken(l.TokenKey))
	s.gives([]*store.Block{block})(s.read.Blocks(at(9)))
	s.gives([]*store.Block(nil))(s.read.Blocks(at(10)))
	s.gives(approval)(s.read.ApprovalOfCall(l.CallKey))
	s.gives([]*store.Approval{approval})(s.read.Approvals(store.ApprovalFilter{PendingAt: at(9)}))
	s.gives([]*store.Approval(nil))(s.read.Approvals(store.ApprovalFilter{PendingAt: at(10)}))
	s.missing(s.read.Session("s2"))
	s.missing(s.read.LeaseOfToken([]byte{0}))

	sess.EndedAt, sess.DueAt = at(5), time.Time{}
	l.State, l.Sealed, l.DueAt, l.EndedAt = store.Ended, nil, time.Time{}, at(5)
	s.write(func(tx store.Tx) {
		tx.SaveSession(sess)
		tx.SaveLease(l)
	})
	s.gives(sess)(s.read.Session("s1"))
	s.gives(l)(s.read.Lease("l1"))
}

func (s suite) rollback() {
	refused := errors.New("refused")
	errs := s.race(32, func(i int, tx store.Tx) error {
		id := fmt.Sprint("s", i)
		tx.CreateSession(session(id))
		tx.Append(audit.Record{Time: epoch, Session: id})
		if _, err := tx.Session(id); err != nil || i%4 < 2 {
			return err
		}
		return refused
	})
	for i, err := range errs {
		_, readErr := s.read.Session(fmt.Sprint("s", i))
		if kept := i%4 < 2; kept != (err == nil) || kept != (readErr == nil) {
			s.Errorf("transaction %d gave %v, and its session %v", i, err, readErr)
		}
	}
	s.checkChain(16)
}

func (s suite) oneLease() {
	made := 0
	for _, err := range s.race(16, func(i int, tx store.Tx) error {
		l := lease(fmt.Sprint("l", i), "s1", store.Pending)
		l.CallID = "the same"
		tx.CreateLease(l)
		tx.Append(audit.Record{Time: epoch})
		return nil
	}) {
		if err == nil {
			made++
		}
	}
	s.gives(1)(made, nil)
	s.gives(1)(s.read.CountLeases(store.LeaseFilter{}))
	s.checkChain(1)
}

func (s suite) longChain() {
	s.ok(errors.Join(s.race(8, func(i int, tx store.Tx) error {
		for range 1 + i/4*49 {
			tx.Append(audit.Record{Time: epoch, Session: "s1"})
		}
		return nil
	})...))
	s.checkChain(4 + 4*50)
}

func (s suite) filters() {
	s.write(func(tx store.Tx) {
		for i, id := range []string{"s1", "s1.1.x", "s1.10.y", "s2"} {
			sess, l := session(id), lease(fmt.Sprint("l", i), id, []store.State{store.Pending, store.Active, store.Revoking, store.Ended}[i])
			if l.StopAt = at(i); id == "s2" {
				sess.Agents, sess.EndedAt, sess.DueAt = []string{"fleet:100%_Other"}, epoch, time.Time{}
				l.Agents, l.Action, l.Backend, l.DueAt = sess.Agents, "write", "old", time.Time{}
			}
			tx.CreateSession(sess)
			tx.CreateLease(l)
		}
	})
	for want, f := range map[string]store.SessionFilter{
		"s2 s1.10.y s1.1.x s1 ": {Principal: "corp:alice"},
		"s1.10.y s1.1.x s1 ":    {Live: true, DueBy: at(60)},
		"s1.1.x ":               {Prefix: binding.ChildPrefix("s1", 1)},
		"s1.10.y s1.1.x ":       {Page: store.Page{Before: "s2", Limit: 2}},
		"s2 ":                   {Ended: true, Action: "write", Search: "0%_oTHER"},
		"":                      {Search: "fleet%bot"},
	} {
		found, err := s.read.Sessions(f)
		s.gives(want)(ids(found, func(s *store.Session) string { return s.ID }), err)
	}
	s.gives(3)(s.read.CountSessions(store.SessionFilter{AgentProvider: "fleet", Live: true}))
	s.gives(0)(s.read.CountSessions(store.SessionFilter{AgentProvider: "flee"}))
	for want, f := range map[string]store.LeaseFilter{
		"l2 l1 l0 ": {Prefix: "s1", Backend: "db", DueBy: at(300)},
		"l0 ":       {Session: "s1", Turn: 1},
		"l1 l0 ":    {Agent: "fleet:bot", States: []store.State{store.Pending, store.Active}},
		"l2 ":       {States: []store.State{store.Revoking}},
		"l1 ":       {Prefix: "s1", Page: store.Page{Before: "l2", Limit: 1}},
		"l3 ":       {Action: "write"},
		"":          {Principal: "corp:bob"},
	} {
		found, err := s.read.Leases(f)
		s.gives(want)(ids(found, leaseID), err)
	}
	s.gives(at(2))(s.read.LastStop("s1"))
	s.gives(time.Time{})(s.read.LastStop("s3"))
	s.gives(at(300))(s.read.NextDue("db"))
	s.gives(time.Time{})(s.read.NextDue("old"))
	s.gives([]string{"db"})(s.read.BackendsInUse())
}

func leaseID(l *store.Lease) string { return l.ID }

func ids[T any](records []T, id func(T) string) (text string) {
	for _, r := range records {
		text += id(r) + " "
	}
	return text
}

func (s suite) stopLeases() {
	var leases []*store.Lease
	for i, state := range []store.State{store.Pending, store.Active, store.Active, store.Revoking, store.Ended, store.Active} {
		leases = append(leases, lease(fmt.Sprint("l", i), "s1", state))
	}
	leases[2].StopAt, leases[5].Turn = at(1), 2
	for i := range store.StopBatch {
		leases = append(leases, lease(fmt.Sprint("m", i), "s1", store.Active))
	}
	leases = append(leases, lease("spared", "u", store.Active))
	s.write(func(tx store.Tx) {
		for _, l := range leases {
			tx.CreateLease(l)
		}
		first, next, err := tx.StopLeases("s1", 1, "", "why", at(5))
		second, last, secondErr := tx.StopLeases("s1", 1, next, "why", at(5))
		if len(first) != store.StopBatch-2 || len(second) != 5 || last != "" {
			s.Errorf("stopped %d and %d, up to %q: %v, %v", len(first), len(second), last, err, secondErr)
		}
	})
	for _, l := range leases {
		if l.Turn == 1 && l.ID != "spared" {
			l.Stop("why", at(5))
		}
		s.gives(l)(s.read.Lease(l.ID))
	}
}

func (s suite) claim() {
	s.write(func(tx store.Tx) {
		for i := range 40 {
			l := lease(fmt.Sprint("l", i), "s1", store.Revoking)
			l.DueAt = at(i)
			tx.CreateLease(l)
		}
	})
	first, err := s.stores[0].Claim(s.Context(), "db", at(29), at(100), 1)
	s.gives("l0 ")(ids(first, leaseID), err)
	s.gives([]*store.Lease(nil))(s.stores[0].Claim(s.Context(), "other", at(29), at(100), 1))
	var claimed atomic.Int64
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			leases, err := s.stores[i%2].Claim(s.Context(), "db", at(29), at(100), 5)
			if claimed.Add(int64(len(leases))); err != nil {
				s.Error(err)
			}
		})
	}
	wg.Wait()
	s.gives(int64(29))(claimed.Load(), nil)
	s.gives(at(30))(s.read.NextDue("db"))
}

func (s suite) chain() {
	s.ok(errors.Join(s.race(48, func(i int, tx store.Tx) error {
		id := fmt.Sprint("s", i%6)
		tx.Append(audit.Record{Time: at(i), Event: audit.TurnOpened, Session: id, Detail: "bad \xff \x00 bytes"})
		tx.Append(audit.Record{Time: at(i), Event: audit.Denied, Session: id + ".1.x"})
		return nil
	})...))
	s.checkChain(96)
	page, err := s.read.Audit(store.AuditFilter{Session: "s1", Limit: 10})
	s.gives(10)(len(page), err)
	rest, err := s.read.Audit(store.AuditFilter{Session: "s1", Before: page[9].ID})
	s.gives(6)(len(rest), err)
	denials, err := s.read.Audit(store.AuditFilter{Event: audit.Denied, Since: at(10), Until: at(13)})
	s.gives(3)(len(denials), err)
}

func (s suite) checkChain(records int) {
	s.Helper()
	entries, err := s.read.Audit(store.AuditFilter{})
	s.gives(records)(len(entries), err)
	heads := map[int]audit.Link{}
	for i := len(entries) - 1; i >= 0; i-- {
		e := entries[i]
		head := heads[e.Lane]
		head.Lane = e.Lane
		heads[e.Lane] = head.Next(e.Body)
		s.gives(heads[e.Lane])(e.Link, nil)
	}
}

func (s suite) ledger() {
	ctx, aws := s.Context(), s.stores[0].Ledger("aws")
	for key, until := range map[string]time.Time{"role/a": at(5), "role/é": at(50), "rolf": at(50)} {
		s.ok(aws.Put(ctx, key, []byte("old"), epoch))
		s.ok(aws.Put(ctx, key, []byte(key), until))
	}
	s.ok(s.stores[0].Forget(ctx, at(10)))
	s.gives(map[string][]byte{"role/é": []byte("role/é")})(s.stores[1].Ledger("aws").List(ctx, "role/"))
	s.gives(map[string][]byte{})(s.stores[1].Ledger("other").List(ctx, ""))

	ran := errors.New("ran")
	enter := func(ledger, name string) error {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		return s.stores[1].Ledger(ledger).Exclusive(ctx, name, func(context.Context) error { return ran })
	}
	s.ok(aws.Exclusive(ctx, "writer", func(context.Context) error {
		if errors.Is(enter("aws", "writer"), ran) {
			return errors.New("two holders of one lock")
		}
		return s.stores[1].Ledger("aws").Exclusive(ctx, "another", func(context.Context) error { return nil })
	}))
	if err := aws.Exclusive(ctx, "writer", func(context.Context) error { return ran }); !errors.Is(err, ran) {
		s.Errorf("after its release, the lock gave %v", err)
	}
}
