package httpapi

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// receiptOf returns a receipt's body, and its status: 200 if every lease has ended, and otherwise 202.
func receiptOf(r store.Receipt, now time.Time) (status int, receipt api.Receipt) {
	receipt = api.Receipt{Leases: leaseViews(r.Leases, now), LeasesOmitted: r.Omitted, Caveat: r.Caveat}
	if !r.DeadBy.IsZero() {
		receipt.AllDeadBy = &r.DeadBy
	}
	if r.Settled() {
		return http.StatusOK, receipt
	}
	return http.StatusAccepted, receipt
}

func leaseViews(leases []*store.Lease, now time.Time) []api.Lease {
	views := make([]api.Lease, len(leases))
	for i, l := range leases {
		views[i] = api.Lease{
			LeaseID: l.ID, Action: l.Action, State: string(l.StateAt(now)), How: string(l.HowAt(now)), ValidUntil: l.ValidUntil,
			Error: l.Error, Caveat: l.CaveatAt(now),
			Args: l.Args, SessionID: l.Session, Turn: l.Turn, CallID: l.CallID, Principal: l.Principal, Agent: l.Agents[0],
			Backend: l.Backend, CredentialName: l.Name, ConsentID: l.Consent,
			CreatedAt: l.CreatedAt, ExpiresAt: l.ExpiresAt, EndedAt: l.EndedAt, EndReason: l.EndReason,
		}
	}
	return views
}

func sessionView(s *store.Session) api.Session {
	view := api.Session{
		SessionID: s.ID, ParentID: binding.ParentID(s.ID), State: "active", Principal: s.Principal, Agent: s.Agents[0], Task: s.Task,
		Scope: s.Scope.Limits, Turn: s.Turn.N, TurnOpen: s.Turn.Open, Seen: slices.Sorted(maps.Keys(s.Seen)),
		CreatedAt: s.CreatedAt, ExpiresAt: s.ExpiresAt, EndedAt: s.EndedAt, EndReason: s.EndReason,
	}
	if s.Ended() {
		view.State = "ended"
	}
	return view
}

func blockView(b *store.Block) api.Block {
	return api.Block{
		ID: b.ID, Principal: b.Principal, Agent: b.Agent, All: b.Principal == "" && b.Agent == "",
		Reason: b.Reason, By: b.By, CreatedAt: b.CreatedAt, ExpiresAt: b.ExpiresAt,
	}
}
