package issuer

import (
	"cmp"
	"context"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// This file lets a person who has signed in answer their sessions' questions, in place of a front end.

// answeredInConsole tells such an answer's audit record from a front end's, which names the same principal.
const answeredInConsole = "Answered in the console."

// QuestionOf returns a question of one of a principal's sessions. It first withdraws one that a front end would no
// longer be shown. The caller has verified the principal.
func (i *Issuer) QuestionOf(ctx context.Context, principal, id string) (Question, error) {
	q, err := i.withQuestionOf(ctx, principal, id, func(*change, *store.Question) error { return nil })
	if err != nil {
		return Question{}, err
	}
	return Question{q, i.saysOf(q)}, nil
}

// AnswerAs is AnswerQuestion for the principal in person, whom the caller has verified.
func (i *Issuer) AnswerAs(ctx context.Context, principal, id string, reply store.Reply) error {
	q, err := i.withQuestionOf(ctx, principal, id, func(c *change, q *store.Question) error {
		return c.answerQuestion(q, principal, answeredInConsole, reply)
	})
	if err != nil || q.HasReply(reply) {
		return err
	}
	return refusal.New(refusal.AlreadyDecided, "This question was no longer waiting, so your answer changed nothing.")
}

// withQuestionOf returns a principal's question, after calling ifWaiting with it locked if it is still worth asking.
// Someone else's question is refused as one that does not exist.
func (i *Issuer) withQuestionOf(ctx context.Context, principal, id string, ifWaiting func(*change, *store.Question) error) (*store.Question, error) {
	q, err := nilIfNotFound(i.store.Read(ctx).Question(id))
	if q == nil || q.Principal != principal {
		return nil, cmp.Or[error](err, refusal.New(refusal.NotFound, "You have no such question."))
	}
	if !q.Waiting(i.now()) {
		return q, nil
	}
	ctx = store.WithAccount(ctx, store.Account{Purpose: store.ForGrant, Agent: principal, Family: binding.RootID(q.Session)})
	err = i.update(ctx, func(c *change) (err error) {
		if _, err := c.lockLineage(q.Session); err != nil {
			return err
		}
		if _, err := c.questionsWorthAsking(q.Owner); err != nil {
			return err
		}
		q, err = c.tx.Question(id)
		if err != nil || !q.Waiting(c.now) {
			return err
		}
		return ifWaiting(c, q)
	})
	return q, err
}
