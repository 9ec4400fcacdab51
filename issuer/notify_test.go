package issuer

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// awaitNotice leaves one request due for the webhook, which expires in 18 seconds.
func (w *world) awaitNotice() (session binding.Token) {
	rules := w.rulesOf(`@approval permit (principal, action, resource);`)
	rules.Approvals.Notify, rules.Approvals.Timeout = true, 18*time.Second
	w.ok(w.SetRules(rules))
	session, turn := w.open(nil)
	w.refused(refusal.ApprovalPending, w.try(turn, askFor("send", "1")))
	return session
}

func TestANoticeIsRetriedLaterEachTimeWhileItMatters(t *testing.T) {
	for name, c := range map[string]struct {
		third func(*world, *store.Approval, binding.Token) error
		want  []int
	}{
		"until it expires":    {func(*world, *store.Approval, binding.Token) error { return errFull }, []int{0, 1, 3, 7, 15}},
		"until it is taken":   {func(*world, *store.Approval, binding.Token) error { return nil }, []int{0, 1, 3}},
		"until its turn ends": {func(w *world, _ *store.Approval, s binding.Token) error { w.complete(s); return errFull }, []int{0, 1, 3}},
		"until it is decided": {func(w *world, a *store.Approval, _ binding.Token) error {
			_, err := w.Answer(context.Background(), a.ID, Answer{Approve: true, Entitled: func(*store.Approval) bool { return true }})
			w.ok(err)
			return errFull
		}, []int{0, 1, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				session := w.awaitNotice()
				var tries []int
				for second := range 40 {
					w.ok(w.Notify(t.Context(), func(_ context.Context, a *store.Approval) error {
						if tries = append(tries, second); len(tries) == 3 {
							return c.third(w, a, session)
						}
						return errors.New("the receiver is down")
					}))
					if pass(time.Second); second == 1 {
						w.restart()
					}
				}
				due, err := w.disk.Read(t.Context()).Approvals(store.ApprovalFilter{NotifyBy: time.Now().Add(time.Hour)})
				if w.ok(err); !slices.Equal(tries, c.want) || len(due) > 0 {
					t.Errorf("tried at %v, want %v, with %d still due", tries, c.want, len(due))
				}
			})
		})
	}
}

func TestANoticeHasOneSenderWhoIsCutOff(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.awaitNotice()
		tries := make(chan struct{}, 8)
		for range cap(tries) {
			go func() {
				if err := w.Notify(t.Context(), func(ctx context.Context, _ *store.Approval) error {
					tries <- struct{}{}
					<-ctx.Done()
					return ctx.Err()
				}); err != nil {
					t.Error(err)
				}
			}()
		}
		synctest.Wait()
		pass(noticeTimeout + time.Second)
		w.ok(w.Notify(t.Context(), func(_ context.Context, a *store.Approval) error {
			if len(tries) == 1 && a.NotifyAttempts == 2 {
				<-tries
			}
			return nil
		}))
		if len(tries) != 0 {
			t.Errorf("%d tries, want one and then a retry", len(tries))
		}
	})
}
