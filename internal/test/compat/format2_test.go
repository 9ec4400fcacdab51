package compat

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// samples is one record of each kind that format 2 added or extended, with every new field set. They are written
// straight to the store, since a running server keeps some, such as a fence, only for a moment.
type samples struct {
	Session  *store.Session
	Lease    *store.Lease
	Approval *store.Approval
	Question *store.Question
	Account  *store.PersonalAccount
	Fences   []*store.Fence
}

func format2Samples() samples {
	const session, bob = "s1sample", "corp:bob"
	at := func(minute int) time.Time { return time.Date(2026, 1, 1, 0, minute, 0, 0, time.UTC) }
	agents, args, grant := []string{"fleet:sample"}, binding.Args{"thread": "7"}, json.RawMessage(`{"a":1}`)
	call := store.CallKey{Session: session, Turn: 1, CallID: "call", Action: "thread.read"}
	tool := store.ToolCall{Name: "thread_read", Input: `{"page":2}`, InputHash: "hash"}
	asking := store.Budget{Limits: binding.Limits{{Type: call.Action, MaxCalls: new(1), Ask: true}}, Charged: map[int]int{0: 1}}
	return samples{
		Session: &store.Session{
			ID: session, Principal: bob, Agents: agents, Task: "samples", Scope: asking, Claims: binding.Args{"team": "blue"},
			Turn:       store.Turn{N: 1, Intent: asking, Spent: []store.Charge{{Session: session}}, Questions: 1},
			AgentToken: []byte("sealed"), ExpiresWithToken: true,
			CreatedAt: at(0), LastActive: at(1), EndedAt: at(2), ExpiresAt: at(3), EndReason: "revoked",
		},
		Lease: &store.Lease{
			ID: "l1sample", CallKey: call, Backend: "mail", Principal: bob, Agents: agents, Args: args,
			Consent: "q1sample", Tool: tool.Name, EntryUses: map[int]int{1: 2},
			State: store.Ended, How: backends.Accepted, EndReason: "revoked", Caveat: "It may still work.", CaveatUntil: at(5),
			CreatedAt: at(0), StopAt: at(1), EndedAt: at(2), ExpiresAt: at(3), ValidUntil: at(4),
		},
		Approval: &store.Approval{
			ID: "a1sample", CallKey: call, Principal: bob, Agents: agents, Args: args, Backend: "mail", Grant: grant,
			AgentSays: audit.AgentSays{Command: "mail show 7", ToolCallID: "id"}, Tool: tool,
			Verdict: store.Cancelled, Cause: "The turn ended.", CreatedAt: at(0), ExpiresAt: at(3),
		},
		Question: &store.Question{
			ID: "q1sample", CallKey: call, Owner: session, OwnerTurn: 1, Principal: bob, Agents: agents, Ref: "message 1",
			Args: args, Description: "Read a thread.", Backend: "mail", Grant: grant, TTLSeconds: 60,
			SealedCommand: []byte("sealed"), ToolCallID: "id", Tool: tool,
			Verdict: store.Cancelled, Reply: store.Covered, CoveredBy: "q1other", Cause: "The turn ended.",
			CreatedAt: at(0), ClosedAt: at(2), ExpiresAt: at(3),
		},
		Account: &store.PersonalAccount{
			Principal: bob, Backend: "calendar", ID: "sample", State: store.Disconnected, ChangedAt: at(2),
			Upstream: "https://calendar.example.com", Client: "x", Scope: "read",
			RefreshedAt: at(1), RefreshAt: at(3), ExpiresAt: at(4), Refreshes: 1, Claim: "replica", NotBefore: at(5),
			Failures: 1, Error: "No answer came.", Doubtful: true, Caveat: "It may still work.",
		},
		Fences: []*store.Fence{{
			ID: "f1sample", Reach: store.Reach{Target: store.Target{Session: session}, Turn: 1},
			Reason: "revoked", By: "ops:root", Detail: "a sample", Principal: bob, Agents: agents, AfterCall: call.CallID,
		}},
	}
}

func writeSamples(t *testing.T, st *sqlstore.Store) {
	s := format2Samples()
	expect.OK(t, st.Update(t.Context(), func(tx store.Tx) error {
		tx.CreateSession(s.Session)
		tx.CreateLease(s.Lease)
		tx.PutApproval(s.Approval)
		tx.PutQuestion(s.Question)
		tx.PutPersonalAccount(s.Account)
		tx.PutFence(s.Fences[0])
		return nil
	}))
	expect.OK(t, st.RecordRestore(t.Context()))
}

func checkSamples(t *testing.T, st *sqlstore.Store) {
	want, r := format2Samples(), st.Read(t.Context())
	var got samples
	var errs [6]error
	got.Session, errs[0] = r.Session(want.Session.ID)
	got.Lease, errs[1] = r.Lease(want.Lease.ID)
	got.Approval, errs[2] = r.Approval(want.Approval.ID)
	got.Question, errs[3] = r.Question(want.Question.ID)
	got.Account, errs[4] = r.PersonalAccount(want.Account.Principal, want.Account.Backend)
	got.Fences, errs[5] = r.Fences()
	expect.OK(t, errors.Join(errs[:]...))
	sizes := cmp.Options{cmpopts.IgnoreFields(store.Session{}, "StoredBytes"), cmpopts.IgnoreFields(store.Lease{}, "StoredBytes")}
	if diff := cmp.Diff(want, got, sizes, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("the samples (-want +got):\n%s", diff)
	}
	if st.RestoredAt().IsZero() {
		t.Error("the restore is forgotten")
	}
}

func checkConsent(t *testing.T, r store.Reader) {
	given, err := r.Questions(store.QuestionFilter{Verdict: store.Approved, Reply: store.YesForTurn})
	if err != nil || len(given) != 1 {
		t.Fatalf("the yeses for a turn are %v, %v", given, err)
	}
	s, err := r.Session(given[0].Owner)
	expect.OK(t, err)
	l, err := r.LeaseOfCall(given[0].CallKey)
	expect.OK(t, err)
	if intent := s.Turn.Intent.Limits; len(intent) != 1 || !intent[0].Ask || l.Consent != given[0].ID {
		t.Errorf("the intent is %+v, and the lease rests on %q", intent, l.Consent)
	}
}

func checkAccounts(t *testing.T, accounts *account.Keeper) {
	all, err := accounts.List(t.Context(), store.AccountFilter{Principal: "corp:alice", Backend: "calendar"})
	if err != nil || len(all) != 1 || all[0].State != store.Connected || all[0].Scope != "read" || all[0].Since.IsZero() {
		t.Errorf("the accounts are %+v, %v", all, err)
	}
	for backend, want := range map[string]string{"calendar": accessToken, "tracker": apiKey} {
		if token, err := accounts.Token(t.Context(), "corp:alice", backend); err != nil || token.Reveal() != want {
			t.Errorf("the account at %s does not unseal to its secret: %v", backend, err)
		}
	}
}
