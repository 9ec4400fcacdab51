package issuer

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// useClaims has the actions elsewhere and signed take their argument n, of at most 100, from the claim tenant.
func (w *world) useClaims(text string) {
	rules := w.rulesOf(testPolicy)
	for _, name := range []string{"elsewhere", "signed"} {
		rules.Catalogue[name].Args[0].FromClaim, rules.Catalogue[name].Args[0].Max = "tenant", new(int64(100))
	}
	loaded, err := policy.Load("policy.cedar", []byte(text), rules.Catalogue, binding.Arg{Name: "tenant", Type: binding.Int})
	w.ok(err)
	rules.Policy = loaded
	w.ok(w.SetRules(rules))
}

func (w *world) openWithClaims(claims binding.Args, scope binding.Limits) (turn binding.Token) {
	w.t.Helper()
	session, err := w.OpenSession(context.Background(), SessionRequest{
		Principal: binding.Identity{Name: "corp:alice", Claims: claims}, Agent: binding.Identity{Name: "fleet:bot"},
		Proof: proofBy("key"), Task: "a task", Scope: scope,
	})
	w.ok(err)
	return w.nextTurn(session, nil)
}

func tenant(n int64) binding.Args { return binding.Args{"tenant": n} }

func askWith(action, callID string, args binding.Args) Ask {
	return Ask{Call: binding.Call{Type: action, Args: args}, CallID: callID}
}

func TestAnArgumentFromAClaimCannotBeChosen(t *testing.T) {
	own, other := binding.Args{"n": int64(42)}, binding.Args{"n": int64(7)}
	for _, action := range []string{"elsewhere", "signed"} { // One is minted by a service, and one locally.
		inWorld(t, func(t *testing.T, w *world) {
			w.useClaims(testPolicy)
			turn := w.openWithClaims(tenant(42), nil)
			exchange := func(token binding.Token, ask Ask) *Issued {
				t.Helper()
				issued, err := w.Exchange(t.Context(), as(token), ask)
				w.ok(err)
				if !w.stored(issued).Args.Equal(own) {
					t.Fatalf("the lease is for %v", issued.Lease.Args)
				}
				return issued
			}

			first := exchange(turn, askWith(action, "a", nil))
			w.refused(refusal.ClaimMismatch, w.try(turn, askWith(action, "b", other)))
			w.refused(refusal.ClaimMismatch, w.try(turn, askWith(action, "b", binding.Args{"n": []any{42, 7}})))
			w.refused(refusal.InvalidDetails, w.try(turn, askWith(action, "b", binding.Args{"N": 7})))

			// A repeat is the same call, with or without the value.
			if exchange(turn, askWith(action, "a", own)).Lease.ID != first.Lease.ID {
				t.Error("the repeat got another lease")
			}
			w.refused(refusal.ClaimMismatch, w.try(turn, askWith(action, "a", other)))

			token, err := w.Authorize(t.Context(), as(turn), askWith(action, "c", nil), "")
			w.ok(err)
			exchange(token, askWith(action, "ignored", other))
			_, err = w.Authorize(t.Context(), as(turn), askWith(action, "d", other), "")
			w.refused(refusal.ClaimMismatch, err)

			// A sub-agent has its parent's claims, whatever else its request holds.
			child, err := w.OpenSession(t.Context(), SessionRequest{
				Parent: new(as(turn)), Principal: binding.Identity{Claims: tenant(7)}, Agent: binding.Identity{Name: "fleet:sub", Claims: tenant(7)}, Task: "a part",
			})
			w.ok(err)
			childTurn := w.nextTurn(child, nil)
			exchange(childTurn, askWith(action, "e", nil))
			w.refused(refusal.ClaimMismatch, w.try(childTurn, askWith(action, "f", other)))

			w.restart()
			w.useClaims(testPolicy)
			exchange(turn, askWith(action, "g", nil))

			for _, r := range w.audited(audit.LeaseIssued) {
				if !r.Claims.Equal(tenant(42)) || !sameJSON(r.Grant, []byte(`{"n":42}`)) {
					t.Errorf("a lease was recorded with the claims %v and the grant %s", r.Claims, r.Grant)
				}
			}
		})
	}
}

func TestAnActionTokenFromBeforeFromClaimIsCheckedAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		turn := w.openWithClaims(tenant(42), nil)
		token, err := w.Authorize(t.Context(), as(turn), askFor("signed", "a"), "")
		w.ok(err)
		w.useClaims(testPolicy)
		w.refused(refusal.ClaimMismatch, w.try(token, Ask{}))
	})
}

func TestAClaimMustBePresentAndFitItsArgument(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.useClaims(testPolicy)
		ask := askWith("signed", "a", nil)
		w.ok(w.try(w.openWithClaims(tenant(100), nil), ask))
		w.refused(refusal.ClaimMismatch, w.try(w.openWithClaims(tenant(101), nil), ask))
		without := w.openWithClaims(nil, nil)
		w.refused(refusal.ClaimMissing, w.try(without, ask))
		w.refused(refusal.ClaimMissing, w.try(without, askFor("signed", "b")))
		w.take(without, "send")

		scope := binding.Limits{{Type: "signed", Args: binding.Args{"n": 42}}}
		w.ok(w.try(w.openWithClaims(tenant(42), scope), ask))
		w.refused(refusal.OutsideScope, w.try(w.openWithClaims(tenant(7), scope), ask))
	})
}

func TestThePolicyReadsClaimsWhereverItIsAsked(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.useClaims(`permit (principal, action, resource);
@approval permit (principal, action == Action::"signed", resource) when { principal.tenant == 7 };
@id("strict") forbid (principal, action == Action::"send", resource) when { context.seen.contains("private") && principal.tenant == 7 };`)
		for _, c := range []struct {
			claims                  binding.Args
			approval, conflict, ask refusal.Reason
		}{
			{tenant(42), "", "", ""},
			{tenant(7), refusal.ApprovalPending, refusal.ConflictingLease, refusal.PolicyDenied},
			{nil, refusal.ClaimMissing, refusal.ConflictingLease, refusal.ClaimMissing},
		} {
			turn := w.openWithClaims(c.claims, nil)
			w.refused(c.approval, w.try(turn, askWith("signed", "a", nil)))
			sending := w.take(turn, "send")
			w.refused(c.conflict, w.try(turn, askFor("files", "b")))
			w.release(sending)
			w.take(turn, "files")
			w.refused(c.ask, w.try(turn, askFor("send", "c")))
		}
		asked := w.audited(audit.ApprovalRequested)[0]
		if diff := cmp.Diff([]binding.Args{{"n": int64(7)}, tenant(7)}, []binding.Args{asked.Args, asked.Claims}); diff != "" {
			t.Error(diff)
		}
	})
}
