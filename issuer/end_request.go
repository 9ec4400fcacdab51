package issuer

import (
	"context"
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Complete is End for a session, and returns only the leases that the receipt lists.
func (i *Issuer) Complete(ctx context.Context, caller Caller, session string, wait time.Duration) ([]*store.Lease, error) {
	receipt, err := i.End(ctx, caller, session, nil, wait)
	return receipt.Leases, err
}

// EndTurn is End for a turn, and returns only the leases that the receipt lists.
func (i *Issuer) EndTurn(ctx context.Context, caller Caller, session string, turn int, wait time.Duration) ([]*store.Lease, error) {
	receipt, err := i.End(ctx, caller, session, &turn, wait)
	return receipt.Leases, err
}

// End ends a turn, or the session if turn is nil, and waits up to wait for its leases to end. It may be repeated. If
// the store fails, End returns the error, but this replica obeys the end, and records it when it can.
func (i *Issuer) End(ctx context.Context, caller Caller, session string, turn *int, wait time.Duration) (store.Receipt, error) {
	req := endRequest{caller: caller, reach: store.Reach{Target: store.Target{Session: session}}, wholeSession: turn == nil}
	if turn != nil {
		req.reach.Turn = *turn
	}
	of := &listing{reach: req.reach, payer: payerOf(caller)}
	ctx = of.payer.charged(ctx, store.ForEnd, session)
	var err error
	if of.repeat, err = i.commitEnd(ctx, req, of.payer); err != nil {
		return store.Receipt{}, err
	}
	return i.receipt(ctx, of, wait)
}

type endRequest struct {
	caller       Caller
	reach        store.Reach
	wholeSession bool
}

// mayEnd reports whether the token is of a kind that may ask for this end.
func (req endRequest) mayEnd() bool {
	token := req.caller.Token
	return token.Kind == binding.SessionToken || token.Kind == binding.TurnToken && !req.wholeSession && token.Turn == req.reach.Turn
}

// changes reports whether s has yet to see this end.
func (req endRequest) changes(s *store.Session) bool {
	return !s.Ended() && (req.wholeSession || s.Turn.Open && s.Turn.N == req.reach.Turn)
}

// commitEnd makes the end durable, and reports whether it was a repeat.
func (i *Issuer) commitEnd(ctx context.Context, req endRequest, p payer) (repeat bool, err error) {
	session := req.reach.Session
	authorized := req.mayEnd() && req.caller.Token.Session == session && req.caller.HoldsToken()

	// An end that changes nothing must not go on without limit. Only then is it worth a read to tell it from one that does.
	if i.budgets.refusals.Exhausted(p.task()) || i.budgets.refusals.Exhausted(p.impostor().task()) {
		s, err := i.store.Read(ctx).Session(session)
		if !authorized || errors.Is(err, store.ErrNotFound) || err == nil && !req.changes(s) {
			return true, i.tooOften(p)
		}
	}

	err = i.updateFor(context.WithoutCancel(ctx), p, func(c *change) error {
		err := c.end(req)
		repeat = len(c.records) == 0
		c.futile = repeat
		return err
	})
	if authorized && err != nil && refusal.Of(err) == nil {
		i.keepEnd(ctx, req)
	}
	return repeat, err
}

func (c *change) end(req endRequest) error {
	kinds := []binding.Kind{binding.SessionToken, binding.TurnToken}
	if req.wholeSession {
		kinds = kinds[:1]
	}
	lineage, err := c.authenticate(req.caller, req.reach.Session, kinds...)
	switch turn := req.reach.Turn; {
	case err != nil:
		return err
	case req.wholeSession:
		return c.endSession(lineage[0], cause{reason: completed})
	case !req.mayEnd():
		return refusal.New(refusal.Forbidden, "A turn token can end only its own turn, which is %d.", req.caller.Token.Turn)
	case turn < 1 || turn > lineage[0].Turn.N:
		return refusal.New(refusal.NotFound, "This session has had no turn %d.", turn)
	case turn < lineage[0].Turn.N:
		return nil
	}
	return c.endTurn(lineage[0], turnEnded)
}

// keepEnd has this replica obey an authorized end that the store failed to take.
func (i *Issuer) keepEnd(ctx context.Context, req endRequest) {
	f := &store.Fence{Reach: req.reach, Reason: completed}
	if !req.wholeSession {
		f.Reason = turnEnded
	}
	// A session token can name any turn, so one that is not known to be open is not kept.
	if !req.wholeSession && req.caller.Token.Kind == binding.SessionToken {
		if s, err := i.store.Read(ctx).Session(req.reach.Session); err != nil || !req.changes(s) {
			return
		}
	}
	i.endWithoutStore(f, func(c *change) error {
		_, err := c.lockLineage(req.reach.Session) // It obeys the fence.
		return err
	})
}
