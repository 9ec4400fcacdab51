package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
)

// waiter is a call in progress. waits is told the id of each approval that it starts to wait for.
type waiter struct {
	action, callID string
	waits          func(approvalID string)
}

// OnApproval learns that a call waits for a person. Set it as OnApproval of the session's client.
func (b *Broker) OnApproval(call client.Call, approvalID string) {
	for key := range b.waiting.Range {
		if w := key.(*waiter); w.action == call.Action && w.callID == call.ID {
			w.waits(approvalID)
		}
	}
}

func (b *Broker) mayAsk(action string) bool {
	for _, limit := range b.Scope {
		if limit.Type == action && limit.Ask {
			return true
		}
	}
	return false
}

// acquire gets a new lease. If the call names no id, and the same command was killed while it waited for an approver,
// it takes up that request.
func (b *Broker) acquire(c *caller, t *turn, call Call) (grantedLease, error) {
	if call.ID != "" {
		return b.exchange(c, t, call)
	}
	key := [2]string{call.key(), fmt.Sprintf("%q", call.Command)}
	earlier, resumed := t.unanswered.LoadAndDelete(key)
	id, _ := earlier.(string)
	call.ID = cmp.Or(id, rand.Text())
	got, err := b.exchange(c, t, call)
	got.waited = got.waited || resumed
	if reason := client.Reason(err); resumed && (reason == "already_used" || reason == "approval_expired") {
		call.ID = rand.Text()
		got, err = b.exchange(c, t, call)
	}
	if err != nil && c.gone.Err() != nil && got.waited {
		t.unanswered.Store(key, call.ID)
	}
	return got, err
}

// exchange asks the issuer for a lease, and meanwhile puts any question about it to the person.
func (b *Broker) exchange(c *caller, t *turn, call Call) (grantedLease, error) {
	command := call.text
	if b.OmitCommands {
		call.text = ""
	}
	ctx, cancel := context.WithCancelCause(c.gone)
	var asking sync.WaitGroup
	// mu guards asked, unanswered and waited. asked holds the questions that are for the person, and unanswered those of
	// them that got no answer through the terminal.
	var mu sync.Mutex
	var asked, unanswered []string
	var waited bool
	// since is the response in which the call began, or in which the person was last asked about it. A yes is good only
	// for that one.
	var since atomic.Int64
	since.Store(int64(b.responsesOf(t)))
	w := &waiter{action: call.Action, callID: call.ID, waits: func(id string) {
		mu.Lock()
		defer mu.Unlock()
		waited = true
		if ctx.Err() != nil {
			return
		}
		asking.Go(func() {
			question, err := b.questionOf(ctx, t, call.Action, id)
			if err == nil && question == nil {
				c.send(reply{Approval: id})
				return
			}
			mu.Lock()
			asked = append(asked, id)
			mu.Unlock()
			if err == nil {
				err = b.ask(ctx, t, question, command, func() { since.Store(int64(b.responsesOf(t))) })
			}
			if err != nil {
				mu.Lock()
				unanswered = append(unanswered, id)
				mu.Unlock()
				cancel(err)
			}
		})
	}}
	b.waiting.Store(w, nil)
	lease, typed, err := Acquire(ctx, t.Turn, call)
	b.waiting.Delete(w)
	b.showLinkOfError(err)
	if errors.Is(err, context.Canceled) {
		err = context.Cause(ctx)
	}
	mu.Lock()
	cancel(nil)
	got := grantedLease{Lease: lease, call: typed, waited: waited}
	mu.Unlock()
	asking.Wait()
	if err != nil && client.Reason(err) != "approval_denied" {
		// Leave no question open, and no yes that another command could use.
		for _, id := range asked {
			_ = t.session.Withdraw(b.serving, id) // It lapses with the turn.
		}
	}
	if err == nil && len(unanswered) > 0 {
		// The person said yes in the console, perhaps for the turn. It must end when one from the terminal would.
		b.mu.Lock()
		t.consents = append(t.consents, unanswered...)
		b.mu.Unlock()
	}
	if err == nil && lease.Consented && int64(b.endWithResponse(t, lease)) != since.Load() {
		_ = lease.Release(b.serving) // Nobody has its credential.
		return grantedLease{}, &client.Error{
			Reason: "turn_ended", Message: "The person's yes ended while this call was made; ask again.",
		}
	}
	return got, err
}

// questionOf returns the question with that id, or nil if it is for an approver.
func (b *Broker) questionOf(ctx context.Context, t *turn, action, id string) (*client.Question, error) {
	if !b.mayAsk(action) {
		return nil, nil
	}
	questions, err := t.session.Questions(ctx, 0)
	if i := slices.IndexFunc(questions, func(q client.Question) bool { return q.ID == id }); i >= 0 {
		return &questions[i], nil
	}
	return nil, err
}

// ask puts a question to the person, and gives the issuer their answer. It calls asked between the two.
// All that the question shows comes from the issuer, except for the command.
func (b *Broker) ask(ctx context.Context, t *turn, q *client.Question, command string, asked func()) error {
	what := client.Call{Action: q.Action, Args: q.Args}.String()
	if b.Ask == nil {
		return &client.Error{Reason: "nobody_to_ask", Message: fmt.Sprintf(
			"%.300s needs the person's yes, and this run has no terminal to ask in. Go on without it, and tell them.", what)}
	}
	answer, err := b.Ask(ctx, terminal.Question{
		Call: what, Description: q.Description, Backend: q.Backend, Grant: string(q.Grant), TTL: q.TTL,
		Command: command, Input: q.Input,
	})
	asked()
	if err != nil {
		return &client.Error{Reason: "nobody_to_ask", Message: fmt.Sprintf(
			"The person could not be asked about %.300s: %v.", what, err)}
	}
	if answer == terminal.ForTurn {
		b.mu.Lock()
		t.consents = append(t.consents, q.ID)
		b.mu.Unlock()
	}
	answers := map[terminal.Answer]client.Answer{
		terminal.No: client.No, terminal.Once: client.Once, terminal.ForTurn: client.ForTurn,
	}
	if err := t.session.Answer(ctx, q.ID, answers[answer]); client.Reason(err) != "already_decided" {
		return err
	}
	return nil // The call learns what became of it.
}
