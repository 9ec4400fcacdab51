package issuer

import (
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

func TestASignedTokenIsReleasedWhetherOrNotItIsRemembered(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, turn := w.open(nil)
		forgotten := w.take(turn, "signed")
		w.restart()
		remembered, sibling := w.take(turn, "signed"), w.take(turn, "signed")
		for range 2 {
			w.release(forgotten)
			w.release(remembered)
		}
		if w.introspects(forgotten) || w.introspects(remembered) || !w.introspects(sibling) {
			t.Error("the wrong tokens work")
		}
		if n := len(w.audited(audit.LeaseReleased)); n != 2 {
			t.Errorf("%d releases are on record", n)
		}
	})
}

func TestATokenIsNotTakenForAnotherOfItsSlot(t *testing.T) {
	var u unreleased
	key := store.KeyOf("a token")
	u.add(&store.Lease{ID: "l", TokenKey: key, Agents: []string{"a"}})
	neighbour := append(store.TokenKey{}, key...)
	neighbour[len(neighbour)-1]++
	if other, own, again := u.take(neighbour), u.take(key), u.take(key); other != nil || own == nil || again != nil {
		t.Errorf("got %v, %v and %v", other, own, again)
	}
}

func TestReleasingDeadTokensSpendsNoneOfTheAgentsBudget(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.budgets.refusals.PerSecond = 1
		session, turn := w.open(nil)
		var dead []*Issued
		for range 20 {
			dead = append(dead, w.take(turn, "signed"))
		}
		turn = w.nextTurn(session, nil)
		var err error
		for range 2 {
			for _, issued := range dead {
				_, err = w.Release(t.Context(), issued.AccessToken.Reveal(), time.Second)
			}
		}
		w.refused(refusal.RateLimited, err)
		w.take(turn, "signed")
	})
}
