package issuer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const approvalPollInterval = 2 * time.Second

// ApprovalRules limits requests for a person's approval. The zero value allows none.
type ApprovalRules struct {
	// Timeout is how long a request stays open for a decision, and also how long an approval can then be used.
	Timeout time.Duration
	// MaxPending bounds one agent's open requests for one principal, and MaxPerHour all of one agent's.
	MaxPending, MaxPerHour int
	// Notify makes each new request due for the webhook.
	Notify bool
}

// updateWithApprovalWait runs fn in a transaction. If the call needs an approval or a consent that is still pending,
// and the caller asked to wait, it waits for the person's answer with no lock held, and then runs fn once more in a new
// transaction.
func (i *Issuer) updateWithApprovalWait(ctx context.Context, req *callRequest, fn func(*change, *callRequest) error) error {
	p, session := payerOf(req.caller), req.caller.Token.Session
	err := i.request(req.prefetching(ctx), p, session, func(c *change) error { return fn(c, req) })
	pending := refusal.Of(err)
	if pending == nil || pending.Reason != refusal.ApprovalPending || req.ask.Wait <= 0 {
		return err
	}
	if req.ask.WaitFor != "" && req.ask.WaitFor != pending.Approval {
		return err
	}
	done := i.budgets.mayWait(p.agent, pending.Approval)
	if done == nil {
		return err
	}
	defer done()
	if req.ask.BeforeWait != nil {
		req.ask.BeforeWait()
	}
	ctx = p.charged(ctx, store.ForGrant, session)
	err = i.await(ctx, pending.Approval, i.now().Add(req.ask.Wait), func() (bool, error) {
		if pending.Consent {
			q, err := i.store.Read(ctx).Question(pending.Approval)
			return err == nil && !q.Waiting(i.now()), err
		}
		a, err := i.store.Read(ctx).Approval(pending.Approval)
		return err == nil && !store.IsWaiting(a, i.now()), err
	})
	if err != nil {
		return err
	}
	// The rules may have been reloaded during the wait, and the first transaction has used the proof.
	again := i.parseRequest(req.caller, req.ask)
	again.caller.proofUsed = true
	return i.updateFor(ctx, p, func(c *change) error { return fn(c, again) })
}

// checkApproval refuses a call that needs approval until a person has agreed to exactly this grant, and files the
// request for that the first time. It returns terms, cut down to what was approved. An approval belongs to one call,
// and a call gets one lease, so an approval is used once.
func (c *change) checkApproval(s *store.Session, req *callRequest, decision policy.Decision, terms leaseTerms) (leaseTerms, error) {
	if !decision.Approval && s.Turn.Approvals == 0 {
		return terms, nil
	}
	a, err := nilIfNotFound(c.tx.ApprovalOfCall(req.key))
	if a == nil {
		if err == nil && decision.Approval {
			err = c.requestApproval(s, req, terms.ttl)
		}
		return terms, err
	}
	// The call's records name a person only where that person's decision settled it.
	c.summary.Approval = a.ID
	switch {
	case a.Verdict == store.Denied: // A person's no stands, even if the policy has stopped asking.
		c.summary.By = a.By
		return terms, refusal.New(refusal.ApprovalDenied, "A person refused %.300s: %s", req.call, cmp.Or(a.Reason, "no reason was given."))
	case !decision.Approval:
		return terms, nil
	case !a.Args.Equal(req.call.Args) || !a.Tool.Same(req.ask.tool):
		return terms, refusal.New(refusal.AlreadyUsed, "This call_id asked for approval with other arguments; use a new call_id for a new call.")
	case a.Verdict == store.Cancelled:
	case !c.now.Before(a.ExpiresAt):
		return terms, refusal.New(refusal.ApprovalExpired, "The approval of %s has expired; ask again with a new call_id.", req.call.Type)
	case a.Backend != req.action.Backend || !sameJSON(a.Grant, req.grant):
		c.cancelApproval(a, "The action's grant has changed since approval was asked.")
	case !slices.Equal(a.Rules, decision.Rules):
		c.cancelApproval(a, "The rules have changed since approval was asked.")
	default:
		c.cancelIfSeenMore(a, c.summary.Seen)
	}
	switch a.Verdict {
	case store.Cancelled:
		return terms, refusal.New(refusal.ApprovalExpired, "%s",
			strings.TrimSpace(a.Cause+" The approval of "+req.call.Type+" is void; ask again with a new call_id."))
	case store.Approved:
		c.summary.By = a.By
		terms.approval, terms.ttl = a.ID, min(terms.ttl, time.Duration(a.TTLSeconds*float64(time.Second)))
		return terms, nil
	}
	return terms, pendingRefusal(a)
}

// requestApproval files a request for approval, within the agent's limits, and refuses the call as pending.
func (c *change) requestApproval(s *store.Session, req *callRequest, ttl time.Duration) error {
	if err := checkReadable(req.ask.tool); err != nil {
		return err
	}
	rules := req.rules.Approvals
	recent, err := c.tx.Approvals(store.ApprovalFilter{Agent: s.Agents[0], CreatedSince: c.now.Add(-max(time.Hour, rules.Timeout))})
	if err != nil {
		return err
	}
	var open, lastHour int
	for _, a := range recent {
		if a.Principal == s.Principal && store.IsWaiting(a, c.now) {
			open++
		}
		if c.now.Sub(a.CreatedAt) < time.Hour {
			lastHour++
		}
	}
	if open >= rules.MaxPending || lastHour >= rules.MaxPerHour {
		return refusal.New(refusal.LimitReached, "This agent may have %d approvals waiting, and ask for %d an hour; wait before asking for more.",
			rules.MaxPending, rules.MaxPerHour).Retry(time.Minute)
	}
	a := &store.Approval{
		ID: binding.NewID('a', c.now), CallKey: req.key, Principal: s.Principal, Agents: s.Agents, Task: s.Task,
		Ref: s.Turn.Ref, Args: req.call.Args, Seen: c.summary.Seen, Rules: c.summary.Rules,
		Backend: req.action.Backend, Grant: req.grant, TTLSeconds: ttl.Seconds(), AgentSays: c.summary.AgentSays, Tool: req.ask.tool,
		Verdict: store.Undecided, CreatedAt: c.now, ExpiresAt: earlier(c.now.Add(rules.Timeout), s.ExpiresAt),
	}
	if rules.Notify {
		a.NotifyAt = c.now
	}
	// The end of the turn looks for approvals to cancel only if this count is stored.
	s.Turn.Approvals++
	c.save(s)
	c.tx.PutApproval(a)
	c.summary.Approval, c.summary.ExpiresAt = a.ID, a.ExpiresAt
	c.record(audit.ApprovalRequested, c.summary)
	return pendingRefusal(a)
}

func pendingRefusal(a *store.Approval) error {
	refused := refusal.New(refusal.ApprovalPending, "%.300s is waiting for a person's approval (%s); repeat the same call to learn the answer.",
		binding.Call{Type: a.Action, Args: a.Args}, a.ID)
	refused.Approval, refused.Rules = a.ID, a.Rules
	return refused.Retry(approvalPollInterval)
}

// sameJSON compares values, not bytes, because the store may have encoded the same value differently.
func sameJSON(a, b []byte) bool {
	x, y := jsontext.Value(a).Clone(), jsontext.Value(b).Clone()
	return x.Canonicalize() == nil && y.Canonicalize() == nil && bytes.Equal(x, y)
}

// cancelApprovals cancels a session's undecided approvals.
func (c *change) cancelApprovals(s *store.Session) error {
	if s.Turn.Approvals == 0 {
		return nil
	}
	open, err := c.tx.Approvals(store.ApprovalFilter{Session: s.ID, PendingAt: c.now})
	for _, a := range open {
		c.cancelApproval(a, "The turn ended before anyone decided.")
	}
	return err
}

// cancelApproval closes a request, or voids a yes, which keeps its author and its time.
func (c *change) cancelApproval(a *store.Approval, cause string) {
	a.Verdict, a.Cause, a.DecidedAt, a.NotifyAt = store.Cancelled, cause, cmp.Or(a.DecidedAt, c.now), time.Time{}
	c.tx.PutApproval(a)
}

// cancelIfSeenMore cancels an approval if seen has a label that the approver was not shown.
func (c *change) cancelIfSeenMore(a *store.Approval, seen []string) {
	added := slices.DeleteFunc(slices.Clone(seen), func(label string) bool { return slices.Contains(a.Seen, label) })
	if len(added) > 0 {
		c.cancelApproval(a, fmt.Sprintf("The session has seen more since approval was asked: %.300s.", strings.Join(added, ", ")))
	}
}

// Answer is a person's decision on an approval.
type Answer struct {
	Approve    bool
	By, Reason string
	// Entitled says whether this person may decide that request.
	Entitled func(*store.Approval) bool
}

// Answer records the first decision on an approval. If its author repeats it, as after a double click or a lost reply,
// Answer returns the approval as it stands and records nothing. It refuses any other later decision. A yes that is
// void from the start, because the session has seen more, is recorded and comes back cancelled.
func (i *Issuer) Answer(ctx context.Context, id string, answer Answer) (a *store.Approval, err error) {
	if err := checkText("reason", answer.Reason, maxReasonBytes); err != nil {
		return nil, err
	}
	// lapsed is returned outside the transaction, so that it is not audited as a denial: the person did nothing wrong.
	var lapsed error
	err = i.update(ctx, func(c *change) (err error) {
		c.summary = audit.Record{By: answer.By}
		var lineage sessionLineage
		a, err = c.tx.Approval(id)
		if err == nil {
			lineage, err = c.lockLineage(a.Session)
		}
		if err == nil {
			a, err = c.tx.Approval(id) // Read it again, since it may have changed before the family was locked.
		}
		if errors.Is(err, store.ErrNotFound) {
			return refusal.New(refusal.NotFound, "There is no approval %.80q.", id)
		}
		if err != nil {
			return err
		}
		c.summary = audit.Record{
			By: answer.By, Approval: id, Principal: a.Principal, Agent: a.Agents[0], Parents: a.Agents[1:],
			Session: a.Session, Turn: a.Turn, Ref: a.Ref, CallID: a.CallID, Action: a.Action, Args: a.Args,
			Grant: a.Grant, AgentSays: c.lasting(a.AgentSays), Detail: answer.Reason, Tool: a.Tool.Name, InputHash: a.Tool.InputHash,
		}
		if !answer.Entitled(a) {
			return refusal.New(refusal.Forbidden, "%s may not decide this request for %s.", answer.By, a.Action)
		}
		switch {
		case a.By != "" && a.By == answer.By && answer.Approve == (a.Verdict != store.Denied):
			return nil
		case a.Verdict == store.Cancelled:
			lapsed = refusal.New(refusal.AlreadyDecided, "%s", strings.TrimSpace("This request is cancelled already. "+a.Cause))
			return nil
		case a.Verdict != store.Undecided:
			return refusal.New(refusal.AlreadyDecided, "This request is %s already.", a.Verdict)
		case !c.now.Before(a.ExpiresAt):
			lapsed = refusal.New(refusal.AlreadyDecided, "This request has expired.")
			return nil
		}
		event := audit.ApprovalDenied
		a.Verdict, a.By, a.Reason, a.DecidedAt, a.NotifyAt = store.Denied, answer.By, answer.Reason, c.now, time.Time{}
		if answer.Approve {
			event, a.Verdict, a.ExpiresAt = audit.ApprovalGiven, store.Approved, c.now.Add(c.rules.Load().Approvals.Timeout)
		}
		c.tx.PutApproval(a)
		c.record(event, c.summary)
		if answer.Approve {
			c.cancelIfSeenMore(a, seenLabels(lineage.root().Seen, nil))
		}
		return nil
	})
	return a, cmp.Or(err, lapsed)
}
