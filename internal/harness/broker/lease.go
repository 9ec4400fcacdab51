package broker

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/process"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

// serveLease answers with a lease. If that is for the caller alone, it releases it when the caller hangs up, and says
// how that went.
func (b *Broker) serveLease(c *caller) {
	lineage := process.Lineage(c.pid, os.Getpid())
	owner := 0
	if c.Helper && len(lineage) > 0 {
		program := helperOwner(c.Tool, lineage)
		owner, c.Call.Command = program.PID, program.Args
	}
	c.Call.toolCallID, c.Call.text = b.toolCalls.describe(c.Call.Command, lineage)

	var got grantedLease
	var leave func()
	err := b.inTurn(func(t *turn) (err error) {
		if c.Op == opAcquire {
			got, err = b.acquire(c, t, c.Call)
		} else {
			got, err = b.toolLease(c, t, owner)
		}
		if err == nil && !got.shared {
			leave = b.keepTurnOpen(t, got.Lease)
		}
		return err
	})
	if err != nil {
		c.send(replyOf(err))
		return
	}
	if !got.shared {
		defer leave()
	}
	handed, err := b.proxy.ForTool(got.Lease)
	if err != nil {
		if !got.shared {
			_ = got.Release(b.serving) // Nobody has its credential.
		}
		c.send(replyOf(err))
		return
	}
	if b.OnLease != nil {
		b.OnLease(handed)
	}
	c.send(reply{Lease: (*wireLease)(handed), Action: got.call.Action, Held: !got.shared})
	if !got.shared {
		<-c.gone.Done()
		b.proxy.Withdraw(got.Lease)
		released := replyOf(got.Release(b.serving))
		released.Caveat = got.Caveat()
		c.send(released)
	}
}

// keepTurnOpen keeps t open past the end of the response, until leave is called or the lease expires.
func (b *Broker) keepTurnOpen(t *turn, lease *client.Lease) (leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t.busy++
	ctx, leave := context.WithDeadline(b.serving, lease.ExpiresAt)
	b.work.Go(func() {
		<-ctx.Done()
		b.mu.Lock()
		delete(t.responseLeases, lease.ID)
		b.mu.Unlock()
		b.leaveTurn(t)
	})
	return leave
}

// endWithResponse has a lease end when the agent's response does, even if commands keep the turn open. It returns how many
// of the turn's responses have ended.
func (b *Broker) endWithResponse(t *turn, lease *client.Lease) (responses int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t.responseLeases[lease.ID] = lease
	return t.responses
}

func (b *Broker) responsesOf(t *turn) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return t.responses
}

// toolLease gets the lease for a command of a mapped tool. owner is the process that a credential helper works for, or
// zero if the caller itself runs the command.
//
// A lease that a person allowed is never shared with another command, whatever the map says.
func (b *Broker) toolLease(c *caller, t *turn, owner int) (grantedLease, error) {
	entry, call, err := b.callOf(c)
	if err != nil {
		return grantedLease{}, err
	}
	acquire := func() (grantedLease, error) { return b.acquire(c, t, call) }
	own := leaseKey{call.key(), owner}
	_, hasOwn := t.shared.Load(own)
	if !entry.PerCommand() && !b.mayAsk(call.Action) && (owner == 0 || !hasOwn) {
		got, err := t.share(c.gone, leaseKey{call: call.key()}, acquire, func(g grantedLease) bool { return !g.waited })
		if err != nil {
			return got, err
		}
		if got.shared {
			b.endWithResponse(t, got.Lease)
			if c.Tool == "aws" && len(entry.Also) == 0 {
				b.cacheAWSKeys(t, got.Lease)
			}
			return got, nil
		}
		acquire = func() (grantedLease, error) { return got, nil }
	}
	if owner == 0 {
		return acquire()
	}
	// A program may call its helper many times, and the helper exits at once.
	return t.share(c.gone, own, acquire, func(got grantedLease) bool {
		leave := b.keepTurnOpen(t, got.Lease)
		b.work.Go(func() {
			defer leave()
			ctx, cancel := context.WithDeadline(b.serving, got.ExpiresAt)
			defer cancel()
			process.Wait(ctx, owner)
			if ctx.Err() == nil {
				t.shared.Delete(own)
				_ = got.Release(b.serving) // The run's end reports what may still work.
			}
		})
		return true
	})
}

// callOf returns the call that the tool map has for the caller's command.
func (b *Broker) callOf(c *caller) (toolmap.Entry, Call, error) {
	entry, ok := b.Tools[c.Tool]
	if !ok {
		return entry, Call{}, fmt.Errorf("the tool map has no entry for %.80q", c.Tool)
	}
	// A script may name the action of one tool, and run others too.
	named := c.Call.Action
	if tools := b.Tools.Using(named); len(tools) > 0 && !slices.Contains(tools, c.Tool) {
		named = ""
	}
	choice, err := entry.Choose(named, c.Call.Command[min(1, len(c.Call.Command)):], b.inScope)
	if err != nil {
		return entry, Call{}, err
	}
	call := c.Call
	call.Action, call.TTL, call.ID = choice.Action, choice.TTL, ""
	call.Args, err = choice.For(c.Repo)
	return entry, call, err
}

func (b *Broker) inScope(action string) bool { return b.Scope.Mentions(action, nil) }

// grantedLease is a lease, with the call that got it.
type grantedLease struct {
	*client.Lease
	call client.Call
	// waited says that the call waited for a person, and shared that the caller's exit does not end the lease.
	waited, shared bool
}
