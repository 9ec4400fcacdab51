package issuer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// TurnRequest asks for a session's next turn.
type TurnRequest struct {
	Intent binding.Limits
	Ref    string
	Seen   []string
	// Holder is the key to bind the turn token to; by default the caller's.
	Holder string
	// Turn, if set, is the number that the caller expects the new turn to have. That makes the request safe to repeat.
	Turn *int `json:"-"`
}

// OpenTurn ends the session's live turn, if any, and returns the token of the next.
func (i *Issuer) OpenTurn(ctx context.Context, caller Caller, session string, req TurnRequest) (token binding.Token, err error) {
	var intentErr error
	req.Intent, intentErr = req.Intent.Canonical(i.rules.Load().Catalogue)
	req.Holder = cmp.Or(req.Holder, caller.Proof.Key)
	p := payerOf(caller)
	if len(req.Seen) > 0 && i.budgets.listed.Exhausted(p.task()) { // Conflicts, which follows, could not be refused.
		return token, i.tooOften(p)
	}
	err = i.request(ctx, p, caller.Token.Session, func(c *change) error {
		lineage, err := c.authenticateLive(caller, session, binding.SessionToken)
		if err != nil {
			return err
		}
		if intentErr != nil {
			return refusal.New(refusal.InvalidDetails, "intent %v.", intentErr)
		}
		if err := cmp.Or(checkText("ref", req.Ref, maxRefBytes), c.checkDeclaredLabels(lineage, req.Seen)); err != nil {
			return err
		}
		if err := c.openTurn(lineage, req); err != nil {
			return err
		}
		token = tokenOf(lineage[0], binding.TurnToken, req.Holder)
		return nil
	})
	return token, err
}

func (c *change) openTurn(lineage sessionLineage, req TurnRequest) error {
	s := lineage[0]
	// The digest recognises a repeat of the request that opened the live turn. A nil intent allows everything and an
	// empty one nothing, so the two must encode differently.
	text, err := json.Marshal(req, json.Deterministic(true), json.FormatNilSliceAsNull(true))
	if err != nil {
		return err
	}
	digest := sha256.Sum256(text)
	if req.Turn != nil && *req.Turn != s.Turn.N+1 {
		if *req.Turn == s.Turn.N && s.Turn.Open && bytes.Equal(digest[:], s.Turn.Request) {
			return nil
		}
		return refusal.New(refusal.WrongTurn, "The next turn is %d; only the same request can open the live turn again.", s.Turn.N+1)
	}
	if err := c.endTurn(s, turnSuperseded); err != nil {
		return err
	}
	c.save(s)
	s.Turn = store.Turn{N: s.Turn.N + 1, Open: true, Ref: req.Ref, Intent: store.Budget{Limits: req.Intent}, Request: digest[:]}
	if s.Turn.Spent, err = c.spentEntries(lineage); err != nil {
		return err
	}
	c.markSeen(lineage.root(), req.Seen)
	r := store.SessionRecord(s)
	r.Turn, r.Ref, r.Limits, r.Seen = s.Turn.N, req.Ref, req.Intent, req.Seen
	c.record(audit.TurnOpened, r)
	return nil
}

// Offer is an action that a turn may ask for.
type Offer struct {
	*binding.Action
	// Ask is true if some call of it would need the principal's yes.
	Ask bool
}

// Actions returns the action of each of [Issuer.Offers].
func (i *Issuer) Actions(ctx context.Context, caller Caller) (actions []*binding.Action, err error) {
	offers, err := i.Offers(ctx, caller)
	for _, offer := range offers {
		actions = append(actions, offer.Action)
	}
	return actions, err
}

// Offers returns the actions that every scope and intent in the caller's lineage still allows some call of. The policy
// is not asked, since its answer may depend on the arguments.
func (i *Issuer) Offers(ctx context.Context, caller Caller) (offers []Offer, err error) {
	catalogue := i.rules.Load().Catalogue
	err = i.request(ctx, payerOf(caller), caller.Token.Session, func(c *change) error {
		lineage, err := c.authenticateLive(caller, caller.Token.Session, binding.TurnToken)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(catalogue)) {
			if !slices.ContainsFunc(lineage, func(s *store.Session) bool {
				return !s.Scope.Limits.Mentions(name, s.Scope.Charged) || !s.Turn.Intent.Limits.Mentions(name, s.Turn.Intent.Charged)
			}) {
				asks := func(s *store.Session) bool { return mayAsk(s.Scope, name) || mayAsk(s.Turn.Intent, name) }
				offers = append(offers, Offer{catalogue[name], slices.ContainsFunc(lineage, asks)})
			}
		}
		return nil
	})
	return offers, err
}
