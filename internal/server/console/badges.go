package console

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// badge is a state in one word, and the CSS class that colours it.
type badge struct{ Label, Tone string }

func leaseBadge(now time.Time, l *store.Lease) badge {
	switch state := l.StateAt(now); {
	case state == store.Pending:
		return badge{"minting", "info"}
	case state == store.Active:
		return badge{"active", "good"}
	case state == store.Revoking && l.Attempts > 0:
		return badge{"stuck", "bad"}
	case state == store.Revoking:
		return badge{"revoking", "warn"}
	case l.CaveatAt(now) != "":
		return badge{"may still work", "warn"}
	case !l.Issued:
		return badge{"not issued", "quiet"}
	}
	return badge{"ended", "quiet"}
}

// mayWork reports whether a lease counts among what is held: it has not ended, or has a caveat.
func mayWork(now time.Time, l *store.Lease) bool {
	return l.State != store.Ended || l.CaveatAt(now) != ""
}

// diedAt returns when an ended lease's credential stopped working, or will have.
func diedAt(l *store.Lease) time.Time {
	if l.Caveat != "" && l.CaveatUntil.After(l.EndedAt) {
		return l.CaveatUntil
	}
	return l.EndedAt
}

// byPerson reports whether a record is of what an admin, an approver or whoever was asked did. An agent's call names a
// person too, if that person decided it; but only calls are put to the policy.
func byPerson(e audit.Entry) bool { return e.By != "" && e.Policy == "" }

func approvalBadge(now time.Time, a *store.Approval) badge {
	switch {
	case store.IsWaiting(a, now):
		return badge{"waiting", "warn"}
	case a.Verdict == store.Undecided:
		return badge{"expired", "quiet"}
	case a.Verdict == store.Approved:
		return badge{"approved", "good"}
	case a.Verdict == store.Denied:
		return badge{"denied", "bad"}
	case a.By != "":
		return badge{"void", "quiet"}
	}
	return badge{"cancelled", "quiet"}
}

func accountBadge(s account.Status) badge {
	switch {
	case s.State == store.Connected && s.Error != "":
		return badge{"failing", "warn"}
	case s.State == store.Connected:
		return badge{"connected", "good"}
	case s.State == store.Lost:
		return badge{"no longer works", "bad"}
	case s.State == store.Disconnecting:
		return badge{"disconnecting", "warn"}
	case s.Since.IsZero():
		return badge{"not connected", "quiet"}
	case s.Caveat != "":
		return badge{"disconnected", "warn"}
	}
	return badge{"disconnected", "quiet"}
}

func eventTone(event audit.Event) string {
	switch event {
	case audit.Denied, audit.ApprovalDenied, audit.ConsentDenied, audit.LeaseFailed, audit.LeaseStuck, audit.AdminRevoked:
		return "bad"
	case audit.ApprovalRequested, audit.ConsentRequested:
		return "warn"
	case audit.LeaseIssued, audit.ApprovalGiven, audit.ConsentGiven:
		return "good"
	}
	return "quiet"
}
