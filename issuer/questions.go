package issuer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// questionPoll is how soon a front end sees a question that was filed at another replica. It is longer than watchPoll
// because a front end waits for as long as its session lasts.
const questionPoll = 500 * time.Millisecond

// Question is a request for consent as its front end may see it.
type Question struct {
	*store.Question
	// Says has the command only while the question waits.
	Says audit.AgentSays
}

// Questions returns what waits for the answer of a session's front end, oldest first. If nothing does, it waits up to
// wait for a question, and calls beforeWait when that begins. It does not restart the idle timeout.
func (i *Issuer) Questions(ctx context.Context, caller Caller, session string, wait time.Duration, beforeWait func()) (questions []Question, err error) {
	// ended is returned outside the transaction, so that it is not audited as a denial: it is how a poll learns to stop.
	var ended error
	list := func(c *change) error {
		lineage, err := c.authenticate(caller, session, binding.SessionToken)
		if err != nil {
			return err
		}
		ended = checkLive(lineage[0], 0)
		if ended == nil {
			questions, err = c.questionsWorthAsking(session)
		}
		return err
	}
	p := payerOf(caller)
	err = i.request(ctx, p, caller.Token.Session, list)
	if err != nil || ended != nil || len(questions) > 0 || wait <= 0 {
		return questions, cmp.Or(err, ended)
	}
	done := i.budgets.mayWait(p.agent, questionsKey(session))
	if done == nil {
		return nil, nil
	}
	defer done()
	beforeWait()
	ctx = p.charged(ctx, store.ForGrant, session)
	var waiting int
	err = i.awaitEvery(ctx, questionPoll, questionsKey(session), i.now().Add(wait), func() (_ bool, err error) {
		waiting, err = i.store.Read(ctx).CountQuestions(waitingFor(session, i.now()))
		return waiting > 0, err
	})
	if err != nil || waiting == 0 {
		return nil, err
	}
	caller.proofUsed = true
	err = i.updateFor(ctx, p, list)
	return questions, cmp.Or(err, ended)
}

func questionsKey(session string) string { return "questions of " + session }

// questionsWorthAsking returns the owner's waiting questions. It withdraws those whose call a budget or the policy has
// come to refuse since they were filed.
func (c *change) questionsWorthAsking(owner string) ([]Question, error) {
	waiting, err := c.tx.Questions(waitingFor(owner, c.now))
	if err != nil {
		return nil, err
	}
	var questions []Question
	for _, q := range slices.Backward(waiting) {
		lineage, err := c.lockLineage(q.Session)
		if err != nil {
			return nil, err
		}
		if checkLive(lineage[0], q.Turn) != nil {
			continue // It was behind a fence or had timed out, and lockLineage has cancelled its questions.
		}
		call := binding.Call{Type: q.Action, Args: q.Args}
		_, asker, outside := findCharges(lineage, call)
		decision, _, failed := c.askPolicy(lineage, c.rules.Load(), call)
		switch {
		case outside != nil || failed != nil || !decision.Allow:
			c.withdraw(q, audit.ByIssuer, "A budget or the policy has come to refuse this call.")
		case asker == nil || asker.ID != owner:
			c.withdraw(q, audit.ByIssuer, limitChanged)
		default:
			questions = append(questions, Question{q, c.saysOf(q)})
		}
	}
	return questions, nil
}

// AnswerQuestion records the front end's reply: store.No, store.YesForCall or store.YesForTurn. The first reply
// stands. The same one may be repeated, and any other is refused.
func (i *Issuer) AnswerQuestion(ctx context.Context, caller Caller, session, id string, reply store.Reply) (q *store.Question, err error) {
	// late is returned outside the transaction, so that it is not audited as a denial: the person did nothing wrong.
	var late error
	err = i.request(ctx, payerOf(caller), caller.Token.Session, func(c *change) (err error) {
		var owner *store.Session
		if owner, q, err = c.lockQuestion(caller, session, id); err != nil {
			return err
		}
		switch {
		case q.HasReply(reply):
		case q.Verdict == store.Cancelled:
			late = refusal.New(refusal.AlreadyDecided, "This question is cancelled already. %s", q.Cause)
		case q.Verdict != store.Undecided:
			return refusal.New(refusal.AlreadyDecided, "This question is %s already.", q.Verdict)
		case !q.Waiting(c.now):
			late = refusal.New(refusal.AlreadyDecided, "This question has expired.")
		default:
			return c.answerQuestion(q, answererOf(owner), "", reply)
		}
		return nil
	})
	return q, cmp.Or(err, late)
}

func (c *change) answerQuestion(q *store.Question, by, detail string, reply store.Reply) error {
	event, verdict := audit.ConsentGiven, store.Approved
	q.Reply = reply
	switch reply {
	case store.YesForCall:
		q.ExpiresAt = c.now.Add(min(c.rules.Load().Approvals.Timeout, yesForTurnLife))
	case store.YesForTurn:
		q.ExpiresAt = c.now.Add(yesForTurnLife)
	default:
		event, verdict, q.Reply, q.ExpiresAt = audit.ConsentDenied, store.Denied, store.No, c.now
	}
	r := c.questionRecord(q, by)
	r.Detail = detail
	if verdict == store.Approved {
		r.ExpiresAt = q.ExpiresAt
	}
	c.record(event, r)
	q.Close(verdict, c.now)
	c.tx.PutQuestion(q)
	if reply != store.YesForTurn {
		return nil
	}
	same := waitingFor(q.Owner, c.now)
	same.OwnerTurn, same.Action = q.OwnerTurn, q.Action
	others, err := c.tx.Questions(same)
	for _, other := range others {
		if other.Args.Equal(q.Args) && other.Tool.Same(q.Tool) && sameGrant(other, q.Backend, q.Grant) {
			other.Reply, other.CoveredBy, other.ExpiresAt = store.Covered, q.ID, q.ExpiresAt
			other.Close(store.Approved, c.now)
			c.tx.PutQuestion(other)
		}
	}
	return err
}

// WithdrawQuestion cancels a question that waits, or ends a yes so that it covers no further call. Leases that rest on
// it run on. It is safe to repeat, and no budget refuses it if it changes something.
func (i *Issuer) WithdrawQuestion(ctx context.Context, caller Caller, session, id string) (q *store.Question, err error) {
	withdrawable := func(q *store.Question) bool {
		return q != nil && q.Owner == caller.Token.Session && (q.Verdict == store.Undecided || q.Verdict == store.Approved)
	}
	p := payerOf(caller)
	if _, overBudget := i.admit(ctx, p, caller.Token.Session); overBudget != nil {
		q, err = nilIfNotFound(i.store.Read(p.charged(ctx, store.ForGrant, caller.Token.Session)).Question(id))
		if err != nil || !withdrawable(q) || caller.Token.Kind != binding.SessionToken || !caller.HoldsToken() {
			return nil, cmp.Or(err, overBudget)
		}
	}
	err = i.updateFor(p.charged(ctx, store.ForGrant, caller.Token.Session), p, func(c *change) (err error) {
		var owner *store.Session
		if owner, q, err = c.lockQuestion(caller, session, id); err != nil {
			return err
		}
		if !withdrawable(q) || checkLive(owner, q.OwnerTurn) != nil {
			c.futile = true
			return nil
		}
		c.withdraw(q, answererOf(owner), "The front end withdrew it.")
		return nil
	})
	return q, err
}

// lockQuestion authenticates the front end of a session, and returns that session and one of its questions.
func (c *change) lockQuestion(caller Caller, session, id string) (owner *store.Session, q *store.Question, err error) {
	lineage, err := c.authenticate(caller, session, binding.SessionToken)
	if err != nil {
		return nil, nil, err
	}
	q, err = nilIfNotFound(c.tx.Question(id))
	switch {
	case err != nil:
		return nil, nil, err
	case q == nil || binding.RootID(q.Owner) != binding.RootID(session):
		return nil, nil, refusal.New(refusal.NotFound, "This session has no question %.80q.", id)
	}
	c.summary.Consent, c.summary.Action = q.ID, q.Action
	if q.Owner != session {
		return nil, nil, refusal.New(refusal.Forbidden, "Another session's scope or intent asks this question, and only its token may answer.")
	}
	// This cancels the question if its own session is behind a fence or has timed out.
	if _, err := c.lockLineage(q.Session); err != nil {
		return nil, nil, err
	}
	q, err = c.tx.Question(id)
	return lineage[0], q, err
}

// answererOf names who answers with a session's token. Only a root session's front end has shown the principal's
// token. A child was opened by an agent, whose answer must not pass for the person's.
func answererOf(owner *store.Session) string {
	if len(owner.Agents) > 1 {
		return owner.Agents[1]
	}
	return owner.Principal
}

func (c *change) questionRecord(q *store.Question, by string) audit.Record {
	r := store.QuestionRecord(q)
	r.By, r.AgentSays = by, c.lasting(c.saysOf(q))
	if q.Reply == store.YesForCall || q.Reply == store.YesForTurn {
		r.ConsentFor = string(q.Reply)
	}
	return r
}

func (i *Issuer) saysOf(q *store.Question) audit.AgentSays {
	says := audit.AgentSays{ToolCallID: q.ToolCallID}
	if len(q.SealedCommand) > 0 {
		command, err := i.opts.Sealer.Unseal(q.SealedCommand, "question "+q.ID)
		i.logFailure(err, "cannot decrypt a question's command, so it is left out", "question", q.ID)
		says.Command = string(command)
	}
	return says
}
