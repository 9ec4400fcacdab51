package issuer

import (
	"errors"
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Caller is someone who showed a genuine token, which may have expired, and
// perhaps a proof. Whether the two belong together is decided here, so that a
// stolen token leaves a record.
type Caller struct {
	Token binding.Token
	Proof binding.Proof
	// proofUsed is true when one request takes a second transaction.
	proofUsed bool
}

// HoldsToken reports whether the proof is by the key that the token is bound to, if it is bound.
func (caller Caller) HoldsToken() bool {
	return caller.Token.Holder == "" || caller.Token.Holder == caller.Proof.Key
}

// authenticate checks the caller's right to act on a session with one of the kinds
// of token, and returns the session's lineage, ended or not.
func (c *change) authenticate(caller Caller, session string, kinds ...binding.Kind) (lineage, error) {
	token := caller.Token
	c.about = audit.Record{Principal: token.Principal, Session: token.Session, Turn: token.Turn}
	if len(token.Agents) > 0 {
		c.about.Agent, c.about.Parents = token.Agents[0], token.Agents[1:]
	}
	switch {
	case !slices.Contains(kinds, token.Kind):
		return nil, refusal.New(refusal.InvalidToken, "This request needs a %s token, and was given the %s token.", kinds[0], token.Kind)
	case !caller.HoldsToken() && caller.Proof.Key == "":
		return nil, refusal.New(refusal.InvalidProof, "This token is bound to a key; send a DPoP proof made with that key.")
	case !caller.HoldsToken():
		return nil, refusal.New(refusal.InvalidProof, "This token is bound to another key than the one that made the DPoP proof.")
	case token.Session != session:
		return nil, refusal.New(refusal.Forbidden, "This token belongs to another session.")
	}
	line, err := c.lineage(session)
	if errors.Is(err, store.ErrNotFound) {
		return nil, refusal.New(refusal.SessionEnded, "This session is no longer on record; open a new one.")
	}
	if err != nil {
		return nil, err
	}
	if token.Turn == line[0].Turn.N {
		c.about.Ref = line[0].Turn.Ref
	}
	if caller.proofUsed {
		return line, nil
	}
	return line, c.useProof(caller.Proof)
}

func (c *change) useProof(proof binding.Proof) error {
	if proof.Key == "" {
		return nil
	}
	fresh, err := c.tx.UseOnce(proof.ID, proof.ForgetAt)
	if err == nil && !fresh {
		return refusal.New(refusal.InvalidProof, "This DPoP proof has been used; make a new one for each request.")
	}
	return err
}

// enter is authenticate for requests that need the token's session, and its turn
// if it has one, to be live. They count as activity.
func (c *change) enter(caller Caller, session string, kinds ...binding.Kind) (lineage, error) {
	line, err := c.authenticate(caller, session, kinds...)
	if err != nil {
		return nil, err
	}
	if err := stillLive(line[0], caller.Token.Turn); err != nil {
		return nil, err
	}
	// The other kinds last as long as their session.
	if caller.Token.Kind == binding.ActionToken && !c.now.Before(caller.Token.ExpiresAt) {
		return nil, refusal.New(refusal.InvalidToken, "This action token has expired; ask for a new one.")
	}
	c.active = line
	return line, nil
}

// stillLive need not look at ancestors, whose ends take their descendants along.
func stillLive(s *store.Session, turn int) error {
	switch {
	case s.Ended():
		return refusal.New(refusal.SessionEnded, "This session has ended (%s), and nothing more can be asked in it.", s.EndReason)
	case turn != 0 && (turn != s.Turn.N || !s.Turn.Open):
		return refusal.New(refusal.TurnEnded, "Turn %d has ended, and nothing more can be asked in it.", turn)
	}
	return nil
}
