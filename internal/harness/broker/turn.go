package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/client"
)

// keyWait bounds how long the person's key is held back while the issuer is told of it.
const keyWait = time.Second

// turn is a turn at the issuer, with what the broker must undo when the agent's answer is over.
//
// The issuer ends all of a turn's leases with it, and an agent leaves commands running in the background. So when an
// answer is over, the shared leases and all that rests on a yes end at once, and the turn itself when no command has a
// lease of its own.
type turn struct {
	*client.Turn
	session *client.Session
	// shared maps a leaseKey to its *sharedLease.
	shared sync.Map
	// unanswered maps a call and its command to the id under which an approver may yet approve it.
	unanswered sync.Map

	// busy counts the calls in progress, and the commands that have a lease of their own.
	busy int
	// over is set from the end of an answer until the next prompt, and answers counts those ends.
	over    bool
	answers int
	// brief holds the leases that end with the answer, by id, and yeses the ids of the person's yeses for the turn.
	brief map[string]*client.Lease
	yeses []string
	// mcpCalls holds what stops each MCP call that may rest on a yes. pausedCalls holds the states of those that wait at
	// the issuer for the answer to a tool's own question, which only the turn's end can stop.
	mcpCalls    map[*context.CancelCauseFunc]bool
	pausedCalls map[string]bool
}

// limited returns a context for a request that must go on even if the hook that caused it is killed.
func (b *Broker) limited() (context.Context, func()) {
	return context.WithTimeout(b.serving, requestTimeout)
}

// openTurn needs mu.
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
			Turn: opened, session: b.session, brief: map[string]*client.Lease{},
			mcpCalls: map[*context.CancelCauseFunc]bool{}, pausedCalls: map[string]bool{},
		}
		b.tellWatchers()
	}
	return err
}

// endTurn needs mu. If the issuer does not hear of it, the next turn's opening ends this one.
func (b *Broker) endTurn(ctx context.Context) error {
	t := b.turn
	b.turn = nil
	b.forgetAWSKeys()
	_, err := t.End(ctx)
	return err
}

// inTurn calls f in the live turn, which cannot end gently meanwhile. It opens one if there is none, since the person
// can run a command between prompts, and a hook of theirs can make the agent go on after a stop.
func (b *Broker) inTurn(f func(*turn) error) error {
	for again := true; ; again = false {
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
		if !ended || !again {
			return err
		}
	}
}

func (b *Broker) enterTurn() (*turn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.turn == nil {
		ctx, cancel := b.limited()
		defer cancel()
		if err := b.openTurn(ctx); err != nil {
			return nil, err
		}
	}
	b.turn.busy++
	return b.turn, nil
}

func (b *Broker) leaveTurn(t *turn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t.busy--
	if t.busy == 0 && t.over && len(t.brief)+len(t.yeses) == 0 && b.turn == t && b.serving.Err() == nil {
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
	ctx, cancel := b.limited()
	defer cancel()
	err := b.endAnswer(ctx, false)
	b.ref = ref
	if b.turn == nil {
		return b.openTurn(ctx)
	}
	b.turn.over = false
	return err
}

// stopped ends the agent's answer. With all set, it also ends the leases of commands that still run.
func (b *Broker) stopped(all bool) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	ctx, cancel := b.limited()
	defer cancel()
	return b.endAnswer(ctx, all)
}

// endAnswer needs mu. What it cannot end one by one, it ends with the whole turn.
func (b *Broker) endAnswer(ctx context.Context, all bool) error {
	t := b.turn
	b.ref = ""
	if t == nil {
		return nil
	}
	t.over = true
	t.answers++
	b.forgetAWSKeys()
	for stop := range t.mcpCalls {
		(*stop)(errAnswerOver)
	}
	if all || t.busy == 0 || len(t.pausedCalls) > 0 || t.withdrawYeses(ctx) != nil {
		return b.endTurn(ctx)
	}
	for id, lease := range t.brief {
		if err := lease.Release(ctx); err != nil && client.Reason(err) != "still_revoking" {
			return b.endTurn(ctx)
		}
		delete(t.brief, id)
	}
	return nil
}

// withdrawYeses needs mu. Leases that were made on them run on.
func (t *turn) withdrawYeses(ctx context.Context) (err error) {
	for _, id := range t.yeses {
		err = errors.Join(err, t.session.Withdraw(ctx, id))
	}
	t.yeses = nil
	return err
}

// PersonWrote reports that the person has sent the agent a message. That ends their yeses for the turn, also if the
// agent keeps its hooks from running.
func (b *Broker) PersonWrote() {
	waitBriefly(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		ctx, cancel := b.limited()
		defer cancel()
		if b.turn != nil && b.turn.withdrawYeses(ctx) != nil {
			_ = b.endTurn(ctx) // The broker has forgotten the turn in any case.
		}
	})
}

// PersonInterrupted reports that the person has pressed Esc or Ctrl-C for the agent, of which not every agent tells.
func (b *Broker) PersonInterrupted() { waitBriefly(func() { _ = b.stopped(false) }) }

// EndTurn ends the turn with all of its leases. The next call opens another.
func (b *Broker) EndTurn() error { return b.stopped(true) }

// waitBriefly lets f go on in the background if it takes long.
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

// keepAlive makes requests that the issuer counts as activity, so that the session does not time out as idle. Between
// turns only opening a turn counts, so it opens and ends one whose intent allows nothing. Errors are ignored: the
// agent's next call will meet them too.
func (b *Broker) keepAlive() {
	for tick := time.Tick(b.KeepAlive); ; {
		select {
		case <-b.serving.Done():
			return
		case <-tick:
		}
		b.mu.Lock()
		ctx, cancel := b.limited()
		if b.turn != nil {
			_, _ = b.turn.Actions(ctx)
		} else if empty, err := b.session.OpenTurn(ctx, client.TurnOptions{Ref: "keep-alive", Intent: client.Limits{}}); err == nil {
			_, _ = empty.End(ctx)
		}
		cancel()
		b.mu.Unlock()
	}
}
