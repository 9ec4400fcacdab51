package issuer

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

// openProvenBy opens a session and a turn for an agent, below parent unless that is nil.
func (w *world) openProvenBy(agent binding.Identity, token string, parent *Caller) (turn binding.Token) {
	w.t.Helper()
	session, err := w.OpenSession(context.Background(), SessionRequest{
		Parent: parent, Principal: binding.Identity{Name: "corp:alice"}, Agent: agent, AgentToken: secret.New(token),
		Proof: proofBy("key"), Task: "a task",
	})
	w.ok(err)
	return w.nextTurn(session, nil)
}

func (w *world) sessionOf(token binding.Token) *store.Session {
	w.t.Helper()
	s, err := w.disk.Read(context.Background()).Session(token.Session)
	w.ok(err)
	return s
}

func TestASessionEndsWhenItsAgentsTokenExpires(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		short := w.openProvenBy(binding.Identity{Name: "k8s:bot", SessionsEndAt: time.Now().Add(10 * time.Second)}, "short", nil)
		child := w.openProvenBy(binding.Identity{Name: "fleet:sub"}, "child", new(as(short)))
		long := w.openProvenBy(binding.Identity{Name: "k8s:bot", SessionsEndAt: time.Now().Add(time.Hour)}, "long", nil)
		if s := w.sessionOf(long); s.AgentToken != nil || time.Until(s.ExpiresAt) != testLifetime {
			t.Errorf("a long token, with nobody to review it, gave %+v", s)
		}
		own, childs, siblings := w.take(short, "send"), w.take(child, "send"), w.take(long, "send")
		pass(9 * time.Second)
		if !w.db.works(own) {
			t.Error("the credential died early")
		}
		pass(2 * time.Second)
		if w.db.works(own) || w.db.works(childs) || !w.db.works(siblings) {
			t.Error("only the sibling's credential should work")
		}
		w.refused(refusal.SessionEnded, w.try(short, askFor("send", "late")))
		if reason := w.sessionOf(short).EndReason; reason != agentTokenExpired {
			t.Errorf("it ended as %s", reason)
		}
	})
}

func TestASessionEndsWhenItsAgentsTokenIsRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		pod := binding.Identity{Name: "k8s:bot", ReviewAgain: true}
		first, second, sibling := w.openProvenBy(pod, "deleted", nil), w.openProvenBy(pod, "deleted", nil), w.openProvenBy(pod, "running", nil)
		child := w.openProvenBy(pod, "deleted", new(as(sibling)))
		unanswered := w.openProvenBy(pod, "unanswered", nil)
		elsewhere := w.openProvenBy(binding.Identity{Name: "k8s2:bot", ReviewAgain: true}, "deleted", nil)
		dies, lives := w.take(first, "send"), w.take(sibling, "send")
		if kept := w.sessionOf(first).AgentToken; kept == nil || bytes.Contains(kept, []byte("deleted")) {
			t.Errorf("the store has %q", kept)
		}

		w.restart()
		var asked atomic.Int32
		err := w.ReviewAgents(t.Context(), "k8s", func(ctx context.Context, token secret.Value) (bool, error) {
			asked.Add(1)
			if token.Reveal() == "unanswered" {
				return false, down(ctx)
			}
			return token.Reveal() == "running", nil
		})
		if err == nil || asked.Load() != 3 {
			t.Errorf("got %v after %d questions about 3 tokens", err, asked.Load())
		}
		pass(time.Second)
		if w.db.works(dies) || !w.db.works(lives) {
			t.Error("only the sibling's credential should work")
		}
		for _, turn := range []binding.Token{first, second, child} {
			w.refused(refusal.SessionEnded, w.try(turn, askFor("send", "late")))
			if s := w.sessionOf(turn); s.EndReason != agentTokenRefused || s.AgentToken != nil {
				t.Errorf("the ended session is %+v", s)
			}
		}
		for _, turn := range []binding.Token{sibling, unanswered, elsewhere} {
			w.take(turn, "send")
		}
	})
}

func TestAnOutageOfTheReviewerEndsNothingAndIsNotHammered(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var turns []binding.Token
		for range 30 {
			turns = append(turns, w.openProvenBy(binding.Identity{Name: "k8s:bot", ReviewAgain: true}, rand.Text(), nil))
		}
		var asked atomic.Int32
		err := w.ReviewAgents(t.Context(), "k8s", func(context.Context, secret.Value) (bool, error) {
			asked.Add(1)
			return false, context.DeadlineExceeded
		})
		if !errors.Is(err, context.DeadlineExceeded) || asked.Load() > maxFailedReviews+concurrentReviews {
			t.Errorf("got %v after %d questions", err, asked.Load())
		}
		for _, turn := range turns {
			w.take(turn, "send")
		}
	})
}
