package issuer

import (
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// This file is the agent's side of consent: what a call needs when its entry of a scope or an intent has ask.
// questions.go is the front end's side.

const (
	// yesForTurnLife bounds a yes for the turn, since a turn may last for hours.
	yesForTurnLife = 15 * time.Minute
	// A session may have maxWaitingQuestions at once, and maxUnansweredQuestions that wait or that closed without an
	// answer in the last hour. A question that was answered counts towards neither.
	maxWaitingQuestions    = 16
	maxUnansweredQuestions = 120

	grantChanged = "The action's grant has changed since consent was asked."
	limitChanged = "Another entry of a scope or an intent now decides this call."
)

// checkConsent refuses a call until the front end of owner has said yes to exactly this grant, and files the question
// the first time. It returns terms, cut down to what was agreed.
func (c *change) checkConsent(s, owner *store.Session, req *callRequest, needsApproval bool, terms leaseTerms) (leaseTerms, error) {
	yes, err := nilIfNotFound(c.tx.QuestionOfCall(req.key))
	switch {
	case err != nil:
	case yes != nil:
		yes, err = c.yesToQuestion(yes, owner, req, needsApproval)
	default:
		yes, err = c.yesForTurn(owner, req)
	}
	if err != nil {
		return terms, err
	}
	if yes == nil {
		return terms, c.fileQuestion(s, owner, req, terms.ttl)
	}
	c.summary.Consent, c.summary.ConsentFor = yes.ID, string(yes.Reply)
	terms.consent, terms.ttl = yes.ID, min(terms.ttl, time.Duration(yes.TTLSeconds*float64(time.Second)))
	return terms, nil
}

// yesToQuestion returns the yes that settled a call's own question, or the refusal of the call. A yes for a call is
// used once, because a call gets one lease.
func (c *change) yesToQuestion(q *store.Question, owner *store.Session, req *callRequest, needsApproval bool) (_ *store.Question, err error) {
	c.summary.Consent = q.ID
	if !q.Args.Equal(req.call.Args) || !q.Tool.Same(req.ask.tool) {
		return nil, refusal.New(refusal.AlreadyUsed, "This call_id asked for consent with other arguments; use a new call_id for a new call.")
	}
	if q.Verdict == store.Approved && q.Reply == store.Covered {
		if q, err = c.tx.Question(q.CoveredBy); err != nil {
			return nil, err
		}
	}
	expired := !c.now.Before(q.ExpiresAt)
	if expired && needsApproval && q.Reply == store.YesForCall {
		// The call has gone on to an approver, who may take longer. The approval's own expiry bounds it from there.
		a, err := nilIfNotFound(c.tx.ApprovalOfCall(req.key))
		if err != nil {
			return nil, err
		}
		expired = a == nil
	}
	switch {
	case q.Verdict == store.Denied:
		return nil, refusal.New(refusal.ApprovalDenied, "The user said no to %.300s; do not ask again unless they tell you to.", req.call)
	case q.Verdict == store.Cancelled:
	case expired && q.Verdict == store.Undecided:
		return nil, refusal.New(refusal.ApprovalExpired, "The user did not answer in time whether to allow %s; ask again with a new call_id.", q.Action)
	case expired:
		return nil, refusal.New(refusal.ApprovalExpired, "The user's consent to %s has expired; ask again with a new call_id.", q.Action)
	case q.Owner != owner.ID: // A child's yes must not answer for an ancestor whose entry has since come to match.
		c.withdraw(q, audit.ByIssuer, limitChanged)
	case !sameGrant(q, req.action.Backend, req.grant):
		c.withdraw(q, audit.ByIssuer, grantChanged)
	case q.Verdict == store.Approved:
		return q, nil
	default:
		return nil, questionRefusal(q)
	}
	return nil, refusal.New(refusal.ApprovalExpired, "%s There is no consent to %s; ask again with a new call_id.", q.Cause, q.Action)
}

// yesForTurn returns the yes for the owner's turn that covers the call, or nil.
func (c *change) yesForTurn(owner *store.Session, req *callRequest) (*store.Question, error) {
	given, err := c.tx.Questions(store.QuestionFilter{
		Owner: owner.ID, OwnerTurn: owner.Turn.N, Action: req.call.Type,
		Verdict: store.Approved, Reply: store.YesForTurn, ExpiresAfter: c.now,
	})
	for _, yes := range given {
		if !yes.Args.Equal(req.call.Args) || !yes.Tool.Same(req.ask.tool) {
			continue
		}
		if sameGrant(yes, req.action.Backend, req.grant) {
			return yes, nil
		}
		c.withdraw(yes, audit.ByIssuer, grantChanged)
	}
	return nil, err
}

func sameGrant(q *store.Question, backend string, grant []byte) bool {
	return q.Backend == backend && sameJSON(q.Grant, grant)
}

// fileQuestion stores a question for the owner's front end, within its limits, and refuses the call as pending.
func (c *change) fileQuestion(s, owner *store.Session, req *callRequest, ttl time.Duration) error {
	if err := checkReadable(req.ask.tool); err != nil {
		return err
	}
	waiting, err := c.tx.CountQuestions(waitingFor(owner.ID, c.now))
	if err != nil {
		return err
	}
	unanswered, err := c.tx.CountQuestions(store.QuestionFilter{Owner: owner.ID, Unanswered: true, ExpiresAfter: c.now.Add(-time.Hour)})
	if err != nil {
		return err
	}
	if waiting >= maxWaitingQuestions || unanswered >= maxUnansweredQuestions {
		return refusal.New(refusal.LimitReached, "A session may have %d questions waiting for its user, and leave %d an hour unanswered; wait before asking more.",
			maxWaitingQuestions, maxUnansweredQuestions).Retry(time.Minute)
	}
	q := &store.Question{
		ID: binding.NewID('q', c.now), CallKey: req.key, Owner: owner.ID, OwnerTurn: owner.Turn.N,
		Principal: s.Principal, Agents: s.Agents, Ref: s.Turn.Ref, Args: req.call.Args, Description: req.action.Description,
		Backend: req.action.Backend, Grant: req.grant, TTLSeconds: ttl.Seconds(), ToolCallID: req.says.ToolCallID, Tool: req.ask.tool,
		Verdict: store.Undecided, CreatedAt: c.now, ExpiresAt: earlier(c.now.Add(req.rules.Approvals.Timeout), s.ExpiresAt),
	}
	if req.says.Command != "" {
		q.SealedCommand, _ = c.opts.Sealer.Seal([]byte(req.says.Command), "question "+q.ID)
	}
	// The end of the turn looks for questions to cancel only if this count is stored.
	s.Turn.Questions++
	c.save(s)
	c.tx.PutQuestion(q)
	c.asked = owner.ID
	c.summary.Consent, c.summary.ExpiresAt = q.ID, q.ExpiresAt
	c.record(audit.ConsentRequested, c.summary)
	return questionRefusal(q)
}

func waitingFor(owner string, now time.Time) store.QuestionFilter {
	return store.QuestionFilter{Owner: owner, Verdict: store.Undecided, ExpiresAfter: now}
}

func questionRefusal(q *store.Question) error {
	refused := refusal.New(refusal.ApprovalPending, "%.300s is waiting for the user's consent (%s); repeat the same call to learn the answer.",
		binding.Call{Type: q.Action, Args: q.Args}, q.ID)
	refused.Approval, refused.Consent = q.ID, true
	return refused.Retry(approvalPollInterval)
}

// withdraw cancels a question, or ends a yes, and records that.
func (c *change) withdraw(q *store.Question, by, cause string) {
	r := c.questionRecord(q, by)
	r.Detail = cause
	c.record(audit.ConsentWithdrawn, r)
	q.Cancel(cause, c.now)
	c.tx.PutQuestion(q)
}

// cancelQuestions closes the unanswered questions of a session whose turn has ended.
func (c *change) cancelQuestions(s *store.Session) error {
	if s.Turn.Questions == 0 {
		return nil
	}
	open, err := c.tx.Questions(store.QuestionFilter{Session: s.ID, Verdict: store.Undecided})
	for _, q := range open {
		q.Cancel("The turn ended before the user answered.", c.now)
		c.tx.PutQuestion(q)
	}
	return err
}

// mayAsk reports whether an entry with ask can still be the first to match some call of the action.
func mayAsk(b store.Budget, action string) bool {
	for n, l := range b.Limits {
		if !l.Ask || l.Type != action || l.MaxCalls != nil && b.Charged[n] >= *l.MaxCalls {
			continue
		}
		// An earlier entry hides this one for good if it has no budget to spend, and allows all of this one's values.
		hidden := slices.ContainsFunc(b.Limits[:n], func(before binding.Limit) bool {
			_, fit := binding.Limits{before}.Match(binding.Call{Type: action, Args: l.Args}, nil)
			return before.MaxCalls == nil && fit == binding.Inside
		})
		if !hidden {
			return true
		}
	}
	return false
}
