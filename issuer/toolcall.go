package issuer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// A tool call is an exchange whose credential stays in this process: the MCP server uses it once, for one input, and
// ends the lease. Its lease has no holder, so no repeat of the call can fetch the credential.

const (
	// maxAskedInputBytes is the most input that a person is asked to read.
	maxAskedInputBytes = 32 << 10
	// stopPoll is how soon a running tool call learns that its lease was stopped.
	stopPoll = 250 * time.Millisecond
	// answerWait is the length of one wait for a person. An approval's own expiry bounds their number.
	answerWait = time.Minute

	// leaseEnded is the reason of a tool call that was revoked, or outlasted its lease.
	leaseEnded refusal.Reason = "lease_ended"
)

// ToolCall is a call that the issuer's MCP server carries out itself.
type ToolCall struct {
	Name string
	// Action is what the caller would carry out. The call is refused if a reload has changed it.
	Action backends.Action
	// Input is the call's free parts, as the text of a JSON object. A person's yes covers exactly this text.
	Input string
	// Contained says that the backend's Issue has no effect and does no I/O, so that the credential is dead once the
	// call is over. The lease then takes one commit to begin, and one to end.
	Contained bool
	// Waiting is called each time that the call begins to wait for another approval or consent.
	Waiting func(pending *refusal.Error)
	// Unconnected, if set, is called once at most, when the call lacks its principal's account. If it returns true, the
	// call waits for them to connect one, for as long as it would wait for an approval.
	Unconnected func(why *refusal.Error) (wait bool)
}

// BeginToolCall is Exchange for a tool call. It waits for any person who must be asked. If ctx ends meanwhile, it
// withdraws what that person was asked, unless ask has a CallID, by which the call can be repeated. Whoever gets a
// lease must call EndToolCall.
func (i *Issuer) BeginToolCall(ctx context.Context, caller Caller, ask Ask, tool ToolCall) (*Issued, error) {
	hash := sha256.Sum256([]byte(tool.Input))
	repeatable := ask.CallID != ""
	ask.CallID = cmp.Or(ask.CallID, "mcp-"+strings.ToLower(rand.Text()))
	ask.tool, ask.contained = store.ToolCall{Name: tool.Name, Input: tool.Input, InputHash: hex.EncodeToString(hash[:])}, tool.Contained
	ask.toolAction = &tool.Action
	if !i.opts.OmitCommands && tool.Input != "{}" {
		ask.recordedInput, ask.inputIsCut = inputForRecord(tool.Input)
	}
	for {
		waited := false
		ask.BeforeWait = func() { waited = true }
		issued, err := i.Exchange(ctx, caller, ask)
		caller.proofUsed = true
		pending := refusal.Of(err)
		switch {
		case err == nil:
			return issued, nil
		case pending != nil && pending.Reason == refusal.AccountNotConnected && tool.Unconnected != nil:
			if tool.Unconnected(pending) && i.awaitAccount(ctx, caller, tool.Action.Backend) {
				tool.Unconnected = nil
				continue
			}
		case pending == nil || pending.Reason != refusal.ApprovalPending:
		case i.isDraining():
			err = refusal.New(refusal.Unavailable, "The issuer is shutting down, and nobody had answered; make the call again shortly.")
		case pending.Approval != ask.WaitFor:
			ask.Wait, ask.WaitFor = answerWait, pending.Approval
			tool.Waiting(pending)
			continue
		case waited:
			continue
		default:
			err = refusal.New(refusal.LimitReached, "This agent has too many calls that wait; make this one again later.")
		}
		if !repeatable && (ask.WaitFor != "" || ctx.Err() != nil || i.isDraining()) {
			i.abandonToolCall(ctx, caller, ask)
		}
		return nil, err
	}
}

func (i *Issuer) isDraining() bool {
	select {
	case <-i.draining:
		return true
	default:
		return false
	}
}

// abandonToolCall closes what a call that is over has asked, so that nobody is kept answering it.
func (i *Issuer) abandonToolCall(ctx context.Context, caller Caller, ask Ask) {
	const cause = "The tool call was given up before anyone answered."
	token := caller.Token
	key := store.CallKey{Session: token.Session, Turn: token.Turn, CallID: ask.CallID, Action: ask.Call.Type}
	err := i.update(payerOf(caller).charged(context.WithoutCancel(ctx), store.ForEnd, token.Session), func(c *change) error {
		if s, err := nilIfNotFound(c.lockSession(token.Session)); s == nil {
			return err
		}
		q, err := nilIfNotFound(c.tx.QuestionOfCall(key))
		if q != nil && q.Waiting(c.now) {
			c.withdraw(q, audit.ByIssuer, cause)
		}
		a, approvalErr := nilIfNotFound(c.tx.ApprovalOfCall(key))
		if a != nil && store.IsWaiting(a, c.now) {
			c.cancelApproval(a, cause)
		}
		return cmp.Or(err, approvalErr)
	})
	i.logFailure(err, "cannot withdraw what a tool call had asked", "session", token.Session)
}

// describeTool adds a tool call, if ask is one, to the record of its decision.
func (c *change) describeTool(ask Ask) {
	c.summary.Tool, c.summary.InputHash, c.summary.Input = ask.tool.Name, ask.tool.InputHash, ask.recordedInput
	if ask.inputIsCut {
		c.summary.InputBytes = len(ask.tool.Input)
	}
}

// inputForRecord returns as much of an input as a record holds, without its obvious secrets.
func inputForRecord(input string) (recorded string, isCut bool) {
	const most = audit.MaxInputBytes
	if len(input) <= most {
		if whole := redact(input); len(whole) <= most {
			return whole, false
		}
	}
	return printable.Cut(redact(printable.Cut(printable.ShortestFirst(input), most)), most), true
}

// checkToolAction refuses a tool call whose runner would carry out another action than the one that is being decided.
func (req *callRequest) checkToolAction() error {
	held := req.ask.toolAction
	if held == nil {
		return nil
	}
	args, err := held.Canonical(req.call.Args)
	if err == nil && held.Backend == req.action.Backend {
		// Arguments that fit neither grant are refused later, with the reason.
		if grant, _ := held.Grant.Render(args); bytes.Equal(grant, req.grant) {
			return nil
		}
	}
	return refusal.New(refusal.InvalidDetails, "The tool has changed since the call was made, so nothing ran; list the tools again.")
}

// checkReadable refuses to ask a person about more input than they can be shown whole.
func checkReadable(tool store.ToolCall) error {
	if len(tool.Input) > maxAskedInputBytes {
		return refusal.New(refusal.TooLarge, "A person must read this call's input before it runs, so it may be %d KiB at most; split the work.",
			maxAskedInputBytes>>10)
	}
	return nil
}

// Confirm authenticates the holder of a turn token, for a request that gains nothing, and uses up the proof. The turn
// may have ended, since a client keeps its connection between turns. It does not restart the idle timeout.
func (i *Issuer) Confirm(ctx context.Context, caller Caller) error {
	// ended is returned outside the transaction, so that it is not audited as a denial: it is how a client learns to stop.
	var ended error
	err := i.request(ctx, payerOf(caller), caller.Token.Session, func(c *change) error {
		lineage, err := c.authenticate(caller, caller.Token.Session, binding.TurnToken)
		if err == nil {
			ended = checkLive(lineage[0], 0)
		}
		return err
	})
	return cmp.Or(err, ended)
}

// CountStored charges the caller's agent for bytes that the MCP server has put into the store for it.
func (i *Issuer) CountStored(caller Caller, size int) { i.budgets.settle(payerOf(caller), size, false) }

// RefuseToolCall records a call that cannot be made as it was written. It returns why, unless the caller is refused first.
func (i *Issuer) RefuseToolCall(ctx context.Context, caller Caller, tool string, why *refusal.Error) error {
	return i.request(ctx, payerOf(caller), caller.Token.Session, func(c *change) error {
		_, err := c.authenticateLive(caller, caller.Token.Session, binding.TurnToken)
		c.summary.Tool = redact(printable.Cut(tool, 128))
		return cmp.Or(err, error(why))
	})
}

// AwaitStop returns once a tool call's lease may no longer be used, or cannot be seen to be usable, or ctx has ended.
func (i *Issuer) AwaitStop(ctx context.Context, issued *Issued) {
	ctx = payerOfLease(issued.Lease).charged(ctx, store.ForGrant, issued.Lease.Session)
	for confirmed := i.now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(stopPoll, issued.Lease.ExpiresAt.Sub(i.now()))):
		}
		read, cancel := context.WithTimeout(ctx, servingLockLife)
		l, err := i.LeaseOf(read, issued.AccessToken.Reveal())
		cancel()
		switch {
		case l != nil:
			confirmed = i.now()
		case err == nil, i.now().Sub(confirmed) >= servingLockLife, !issued.Lease.Alive(i.now()):
			return
		}
	}
}

// EndToolCall ends the lease of a call that is over, and waits up to wait for that. It returns the lease as it then is,
// and a refusal that says why, if something else had stopped the lease first.
func (i *Issuer) EndToolCall(ctx context.Context, issued *Issued, contained bool, wait time.Duration) (l *store.Lease, stopped *refusal.Error, err error) {
	opened := issued.Lease
	release := func(c *change) (err error) {
		l, err = c.lockLease(opened.Session, opened.ID)
		err = cmp.Or(err, c.stopIfFenced(l, store.ReachesOfLease))
		if err != nil || l == nil {
			return err
		}
		if !l.Alive(c.now) {
			stopped = whyStopped(cmp.Or(l.EndReason, ttlPassed))
			return nil
		}
		c.record(audit.LeaseReleased, store.LeaseRecord(l))
		if !contained {
			c.stopLease(l, released)
			return nil
		}
		l.Stop(released, c.now)
		l.Holds = nil // Its one request has returned, and no other replica has seen its token.
		c.endLease(l, outcome{how: backends.Accepted})
		return nil
	}
	p := payerOfLease(opened)
	ctx = p.charged(context.WithoutCancel(ctx), store.ForEnd, opened.Session)
	if err := i.updateFor(ctx, p, release); err != nil {
		i.endWithoutStore(&store.Fence{Reach: store.Reach{Target: store.Target{Lease: opened.ID}}, Reason: released}, func(c *change) error {
			l, err := c.lockLease(opened.Session, opened.ID)
			if l != nil {
				c.stopLease(l, released)
			}
			return err
		})
		return nil, nil, err
	}
	if l != nil && l.State != store.Ended {
		l, err = i.awaitEnd(ctx, l.ID, i.now().Add(wait))
	}
	return l, stopped, err
}

func whyStopped(reason string) *refusal.Error {
	switch reason {
	case turnEnded, turnSuperseded:
		return refusal.New(refusal.TurnEnded, "The turn ended, so the call was stopped.")
	case ttlPassed:
		return refusal.New(leaseEnded, "The call took longer than its lease may live, so it was stopped; ask for less at once.")
	case accountDisconnected:
		return refusal.New(leaseEnded, "The account was disconnected, so the call was stopped.")
	case revokedByAdmin:
		return refusal.New(leaseEnded, "An admin revoked the call's lease, so it was stopped; do not try again.")
	}
	return refusal.New(refusal.SessionEnded, "The session ended (%s), so the call was stopped.", reason)
}
