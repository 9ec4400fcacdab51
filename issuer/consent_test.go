package issuer

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// These are the rules of consent that need the clock or a failing backend. Package httpapi tests the others, on both stores.

var askToSend = binding.Limits{{Type: "send", Ask: true}}

// question makes a call that must wait for consent, and returns its question's id.
func (w *world) question(turn binding.Token, callID string) string {
	w.t.Helper()
	err := w.try(turn, askFor("send", callID))
	if w.refused(refusal.ApprovalPending, err); !refusal.Of(err).Consent {
		w.t.Fatalf("the call waits for an approval: %v", err)
	}
	return refusal.Of(err).Approval
}

func (w *world) reply(session binding.Token, id string, reply store.Reply) error {
	_, err := w.AnswerQuestion(context.Background(), as(session), session.Session, id, reply)
	return err
}

func (w *world) questions(session binding.Token, wait time.Duration) ([]Question, error) {
	return w.Questions(context.Background(), as(session), session.Session, wait, func() {})
}

func TestAQuestionSurvivesARestartAndExpires(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		session, turn := w.open(askToSend)
		answered, unanswered := w.question(turn, "1"), w.question(turn, "2")
		if w.restart(); w.question(turn, "1") != answered {
			t.Fatal("a poll made another question")
		}
		w.ok(w.reply(session, answered, store.YesForCall))
		pass(10 * time.Second)
		w.refused(refusal.ApprovalExpired, w.try(turn, askFor("send", "1")))
		w.refused(refusal.ApprovalExpired, w.try(turn, askFor("send", "2")))
		w.refused(refusal.AlreadyDecided, w.reply(session, unanswered, store.YesForTurn))
		if listed, err := w.questions(session, 0); err != nil || len(listed) != 0 || w.db.count() != 0 {
			t.Errorf("got %v, %v and %d credentials", listed, err, w.db.count())
		}
	})
}

func TestAYesForACallOutlastsAFailedMintAndASlowApprover(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.ok(w.SetRules(w.rulesOf(approvalPolicy)))
		session, turn := w.open(askToSend)
		w.ok(w.reply(session, w.question(turn, "1"), store.YesForCall))
		approval := w.pending(turn, "1")
		pass(9 * time.Second)
		w.ok(w.answer(approval, true))
		pass(5 * time.Second)
		w.db.set(func(s *service) { s.onIssue = down })
		w.refused(refusal.BackendUnavailable, w.try(turn, askFor("send", "1")))
		w.db.set(func(s *service) { s.onIssue = nil })
		w.ok(w.try(turn, askFor("send", "1")))
	})
}

func TestLongPollsEndWithTheQuestionAndWithItsAnswer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		session, turn := w.open(askToSend)
		ask, start, done := askFor("send", "1"), time.Now(), make(chan error)
		ask.Wait = time.Minute
		time.AfterFunc(1234*time.Millisecond, func() { done <- w.try(turn, ask) })
		listed, err := w.questions(session, time.Minute)
		if w.ok(err); len(listed) != 1 || time.Since(start) != 1234*time.Millisecond {
			t.Fatalf("got %v after %v", listed, time.Since(start))
		}
		pass(2001 * time.Millisecond)
		w.ok(w.reply(session, listed[0].ID, store.YesForCall))
		if w.ok(<-done); time.Since(start) != 3235*time.Millisecond {
			t.Errorf("the call took until %v", time.Since(start))
		}
	})
}

func TestWaitingForQuestionsDoesNotKeepASessionAlive(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		session, _ := w.open(askToSend)
		for range 2 {
			_, err := w.questions(session, testIdle*2/3)
			w.ok(err)
		}
		_, err := w.questions(session, 0)
		w.refused(refusal.SessionEnded, err)
	})
}

func TestOnlyUnansweredQuestionsCountTowardsTheLimits(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		session, turn := w.open(askToSend)
		for n := range 2 * maxUnansweredQuestions {
			w.ok(w.reply(session, w.question(turn, fmt.Sprint(n)), []store.Reply{store.No, store.YesForCall}[n%2]))
		}
		for n := range maxUnansweredQuestions {
			if n%maxWaitingQuestions == 0 {
				turn = w.nextTurn(session, nil)
			}
			w.question(turn, fmt.Sprint(n))
		}
		w.refused(refusal.LimitReached, w.try(w.nextTurn(session, nil), askFor("send", "more")))
		_, elsewhere := w.open(askToSend)
		w.question(elsewhere, "1")
	})
}

func TestNoBudgetRefusesAWithdrawalThatChangesSomething(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		session, turn := w.open(askToSend)
		id := w.question(turn, "1")
		w.ok(w.reply(session, id, store.YesForTurn))
		w.budgets.refusals.Spend(payerOf(as(turn)).task(), 10_000)
		w.refused(refusal.RateLimited, w.try(turn, askFor("send", "2")))
		for _, c := range []struct {
			token binding.Token
			want  refusal.Reason
		}{{turn, refusal.RateLimited}, {session, ""}, {session, refusal.RateLimited}} {
			_, err := w.WithdrawQuestion(t.Context(), as(c.token), session.Session, id)
			w.refused(c.want, err)
		}
	})
}
