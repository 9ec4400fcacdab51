package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/client"
)

// keyWait bounds how long the person's key press is held back from the agent while the issuer is told of it.
const keyWait = time.Second

// turn is a turn at the issuer, with what the broker must undo when the agent's response to a prompt is over.
//
// The issuer ends all of a turn's leases with it, but an agent leaves commands running in the background. So the end of
// a response ends only the shared leases and all that rests on the person's consent. The turn itself ends once no
// command has a lease of its own, and may by then have spanned several responses.
type turn struct {
	*client.Turn
	session *client.Session
	// shared maps a leaseKey to its *sharedLease.
	shared sync.Map
	// unanswered maps a call and its command to the id under which an approver may yet approve it.
	unanswered sync.Map

	// Broker.mu guards the rest.

	// busy counts the calls in progress, and the commands that have a lease of their own.
	busy int
	// responseOver is set from the end of a response until the next prompt, and responses counts those ends.
	responseOver bool
	responses    int
	// responseLeases holds the leases that end with the response, by id.
	responseLeases map[string]*client.Lease
	// consents holds the ids of the questions that the person has answered with a yes for the turn.
	consents []string
	// mcpCalls holds what stops each MCP call that may rest on a yes.
	mcpCalls map[*context.CancelCauseFunc]bool
	// pausedCalls holds the states of those that wait at the issuer for the answer to a tool's own question. Only the
	// turn's end can stop them.
	pausedCalls map[string]bool
}

// requestContext returns a context for a request that must go on even if the hook that caused it is killed.
func (b *Broker) requestContext() (context.Context, func()) {
	return context.WithTimeout(b.serving, requestTimeout)
}

// openTurn opens the next turn, in a new session if the old one has ended and can be renewed. The caller holds mu.
func (b *Broker) openTurn(ctx context.Context) error {
	opened, err := b.session.OpenTurn(ctx, client.TurnOptions{Ref: b.ref})
	if client.Reason(err) == "session_ended" && b.Renew != nil {
		next, failure := b.Renew(ctx, b.session)
		if next == nil {
			return errors.Join(failure, err)
		}
		b.session = next
		opened, err = b.session.OpenTurn(ctx, client.TurnOptions{Ref: b.ref})
	}
	if err == nil {
		b.turn = &turn{
			Turn: opened, session: b.session, responseLeases: map[string]*client.Lease{},
			mcpCalls: map[*context.CancelCauseFunc]bool{}, pausedCalls: map[string]bool{},
		}
		b.notifyWatchers()
	}
	return err
}

// endTurn ends the turn with all of its leases. If the issuer does not hear of it, opening the next turn ends this one.
// The caller holds mu.
func (b *Broker) endTurn(ctx context.Context) error {
	t := b.turn
	b.turn = nil
	b.forgetAWSKeys()
	_, err := t.End(ctx)
	return err
}

// inTurn calls f in the live turn, and keeps that open meanwhile. It opens one if there is none, since the person can
// run a command between prompts, and a hook of theirs can make the agent go on after a stop. If the session has ended,
// it tries once more, which may renew it.
func (b *Broker) inTurn(f func(*turn) error) error {
	for retried := false; ; retried = true {
		t, err := b.enterTurn()
		if err != nil {
			return err
		}
		err = f(t)
		ended := client.Reason(err) == "session_ended"
		b.mu.Lock()
		if ended && b.turn == t {
			b.turn = nil
		}
		b.mu.Unlock()
		b.leaveTurn(t)
		if !ended || retried {
			return err
		}
	}
}

// enterTurn returns the live turn, which then stays open until leaveTurn, unless it is ended with all of its leases.
func (b *Broker) enterTurn() (*turn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.turn == nil {
		ctx, cancel := b.requestContext()
		defer cancel()
		if err := b.openTurn(ctx); err != nil {
			return nil, err
		}
	}
	b.turn.busy++
	return b.turn, nil
}

// leaveTurn ends the turn if the response is over and nothing else keeps it open.
func (b *Broker) leaveTurn(t *turn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t.busy--
	unused := t.busy == 0 && len(t.responseLeases) == 0 && len(t.consents) == 0
	if unused && t.responseOver && b.turn == t && b.serving.Err() == nil {
		_ = b.endTurn(b.serving) // Nobody waits for this, and the run's end is reported.
	}
}

// Prompted starts the turn of a prompt. A message that the person types while the agent works has the same ref.
func (b *Broker) Prompted(ref string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ref != "" && ref == b.ref {
		return nil
	}
	ctx, cancel := b.requestContext()
	defer cancel()
	err := b.endResponse(ctx, false)
	b.ref = ref
	if b.turn == nil {
		return b.openTurn(ctx)
	}
	b.turn.responseOver = false
	return err
}

// agentStopped ends the agent's response. With all set, it also ends the leases of commands that still run.
func (b *Broker) agentStopped(all bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	ctx, cancel := b.requestContext()
	defer cancel()
	return b.endResponse(ctx, all)
}

// endResponse ends all that must not outlast the agent's response. If it cannot end something by itself, it ends the
// whole turn. The caller holds mu.
func (b *Broker) endResponse(ctx context.Context, all bool) error {
	t := b.turn
	b.ref = ""
	if t == nil {
		return nil
	}
	t.responseOver = true
	t.responses++
	b.forgetAWSKeys()
	for stop := range t.mcpCalls {
		(*stop)(errResponseOver)
	}
	if all || t.busy == 0 || len(t.pausedCalls) > 0 {
		return b.endTurn(ctx)
	}
	if err := t.withdrawConsents(ctx); err != nil {
		return b.endTurn(ctx)
	}
	for id, lease := range t.responseLeases {
		if err := lease.Release(ctx); err != nil && client.Reason(err) != "still_revoking" {
			return b.endTurn(ctx)
		}
		delete(t.responseLeases, id)
	}
	return nil
}

// withdrawConsents takes back the person's yeses for the turn. It ends no lease. The caller holds mu.
func (t *turn) withdrawConsents(ctx context.Context) (err error) {
	for _, id := range t.consents {
		err = errors.Join(err, t.session.Withdraw(ctx, id))
	}
	t.consents = nil
	return err
}

// PersonWrote reports that the person has sent the agent a message. That ends their yeses for the turn, also if the
// agent keeps its hooks from running.
func (b *Broker) PersonWrote() {
	waitBriefly(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		ctx, cancel := b.requestContext()
		defer cancel()
		if b.turn == nil {
			return
		}
		if err := b.turn.withdrawConsents(ctx); err != nil {
			_ = b.endTurn(ctx) // The broker has forgotten the turn in any case.
		}
	})
}

// PersonInterrupted reports that the person has pressed Esc or Ctrl-C for the agent, of which not every agent tells.
func (b *Broker) PersonInterrupted() { waitBriefly(func() { _ = b.agentStopped(false) }) }

// EndTurn ends the turn with all of its leases. The next call opens another.
func (b *Broker) EndTurn() error { return b.agentStopped(true) }

// waitBriefly waits for f, but for keyWait at most. After that f goes on in the background.
func waitBriefly(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(keyWait):
	}
}

// WatchTurns calls changed for each turn that opens, until ctx ends or the broker stops.
func (b *Broker) WatchTurns(ctx context.Context, changed func()) {
	opened := make(chan struct{}, 1)
	b.watchers.Store(opened, nil)
	defer b.watchers.Delete(opened)
	for {
		select {
		case <-opened:
			changed()
		case <-ctx.Done():
			return
		case <-b.serving.Done():
			return
		}
	}
}

func (b *Broker) notifyWatchers() {
	for opened := range b.watchers.Range {
		select {
		case opened.(chan struct{}) <- struct{}{}:
		default:
		}
	}
}
