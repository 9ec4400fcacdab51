package account

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// Status is what may be shown of an account.
type Status struct {
	Principal, Backend string
	// State is Disconnected for one that was never connected, and Since is then zero.
	State store.AccountState
	Since time.Time
	Scope string
	// Error says why it is Lost, or why its provider cannot be used just now. Caveat is as in store.PersonalAccount.
	Error, Caveat string
}

func (k *Keeper) statusOf(a *store.PersonalAccount) Status {
	s := Status{
		Principal: a.Principal, Backend: a.Backend, State: a.State, Since: a.ChangedAt,
		Scope: a.Scope, Error: a.Error, Caveat: a.Caveat,
	}
	if a.State == store.Connected && !k.Provider(a.Backend).serves(a) {
		s.State, s.Error = store.Lost, "the backend is gone, or has another service than the one that was connected"
	}
	return s
}

// errNoPrincipal keeps an empty name from selecting everyone's accounts.
var errNoPrincipal = errors.New("no principal is named")

// Of returns a principal's accounts by backend, with those that they could connect and never have.
func (k *Keeper) Of(ctx context.Context, principal string) ([]Status, error) {
	if principal == "" {
		return nil, errNoPrincipal
	}
	statuses, err := k.List(ctx, store.AccountFilter{Principal: principal})
	for backend := range k.opts.Providers {
		if !slices.ContainsFunc(statuses, func(s Status) bool { return s.Backend == backend }) {
			statuses = append(statuses, Status{Principal: principal, Backend: backend, State: store.Disconnected})
		}
	}
	slices.SortFunc(statuses, func(a, b Status) int { return strings.Compare(a.Backend, b.Backend) })
	return statuses, err
}

// List returns accounts that have been connected at some time, by principal and backend.
func (k *Keeper) List(ctx context.Context, f store.AccountFilter) (statuses []Status, _ error) {
	accounts, err := k.opts.Store.Read(ctx).PersonalAccounts(f)
	for _, a := range accounts {
		statuses = append(statuses, k.statusOf(a))
	}
	return statuses, err
}

// ListIn is List for the accounts in one state, or in any if that is empty. The filter must have a Limit.
func (k *Keeper) ListIn(ctx context.Context, state store.AccountState, f store.AccountFilter) (found []Status, _ error) {
	const batch = 1000
	limit := f.Limit
	if state != "" { // The store cannot filter by state, which also depends on the config (see statusOf).
		f.Limit = batch
	}
	for {
		page, err := k.List(ctx, f)
		for _, s := range page {
			if state == "" || s.State == state {
				found = append(found, s)
			}
			f.AfterPrincipal, f.AfterBackend = s.Principal, s.Backend
		}
		if err != nil || len(page) < f.Limit || len(found) >= limit {
			return found[:min(len(found), limit)], err
		}
	}
}
