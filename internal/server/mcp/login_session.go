package mcp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

// A client that a person has signed in has no front end, so the server opens a session and its one turn itself, and
// signs no token for either. All of a person's clients share that session. It is found by nothing that a client can
// change, so none gets rid of its labels or its spent budgets.

const (
	// sessionLedger has the id of each person's latest such session. No backend can have the name.
	sessionLedger = "mcp sessions"
	loginTask     = "Tool calls of the MCP clients that this person has signed in"
)

// ServeSignedIn is Serve for a client with a verified token of the login provider. It is an httpapi.MCPLoginHandler.
func (s *Server) ServeSignedIn(
	w http.ResponseWriter, r *http.Request, body []byte, principal binding.Identity, agent string, freeSlot func(),
) error {
	ctx := store.WithAccount(r.Context(), store.Account{Purpose: store.ForGrant, Agent: agent})
	caller, err := s.liveTurn(ctx, agent)
	if caller == nil && err == nil {
		err = s.Store.Ledger(sessionLedger).Exclusive(ctx, digest(agent), func(ctx context.Context) (err error) {
			// Another request may have opened one meanwhile, on any replica.
			if caller, err = s.liveTurn(ctx, agent); caller == nil && err == nil {
				caller, err = s.openTurn(ctx, principal, agent)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return s.serve(w, r, body, &request{caller: *caller, signedIn: true, freeSlot: freeSlot})
}

// liveTurn returns the holder of the turn in the agent's session, or nil if it is time for a new session.
func (s *Server) liveTurn(ctx context.Context, agent string) (*issuer.Caller, error) {
	key := digest(agent)
	latest, err := s.Store.Ledger(sessionLedger).List(ctx, key)
	if err != nil || latest[key] == nil {
		return nil, err
	}
	id := string(latest[key])
	caller := &issuer.Caller{Token: binding.Token{Kind: binding.TurnToken, Agents: []string{agent}, Session: id, Turn: 1}}
	session, err := s.Store.Read(ctx).Session(id)
	if err == nil && !session.Ended() {
		caller.Token.Principal, caller.Token.ExpiresAt = session.Principal, session.ExpiresAt
		// This records the end of a session that has just timed out, or is being revoked.
		err = s.Issuer.Confirm(ctx, *caller)
		if why := refusal.Of(err); why == nil || why.Reason != refusal.SessionEnded {
			return caller, err
		}
		session, err = s.Store.Read(ctx).Session(id)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return nil, s.checkPauseAfterStop(session)
}

// checkPauseAfterStop refuses to replace a session that someone has lately ended. Otherwise stopping an agent would
// only clear its labels and budgets. A newer token is no reason to go on, since a client refreshes its own unasked.
func (s *Server) checkPauseAfterStop(ended *store.Session) error {
	until := ended.EndedAt.Add(*s.Config().Login.MCP.PauseAfterStop)
	left := until.Sub(s.Store.Now())
	if ended.TimedOut() || left <= 0 {
		return nil
	}
	return refusal.New(refusal.Blocked, "The session of %s was stopped (%s), so this person's MCP clients are refused until %s.",
		ended.Agents[0], ended.EndReason, until.UTC().Format(time.RFC3339)).Retry(left)
}

// openTurn opens a session and its turn. If it fails on the way, nobody can use that session, and it idles out.
func (s *Server) openTurn(ctx context.Context, principal binding.Identity, agent string) (*issuer.Caller, error) {
	settings := s.Config().Login.MCP
	session, err := s.Issuer.OpenSession(ctx, issuer.SessionRequest{
		Principal: principal, Agent: binding.Identity{Name: agent, AllowBearer: true}, Task: loginTask, Scope: settings.Limits(),
	})
	if err != nil {
		return nil, err
	}
	turn, err := s.Issuer.OpenTurn(ctx, issuer.Caller{Token: session}, session.Session, issuer.TurnRequest{})
	if err != nil {
		return nil, err
	}
	forgetAt := session.ExpiresAt.Add(*settings.PauseAfterStop)
	return &issuer.Caller{Token: turn}, s.Store.Ledger(sessionLedger).Put(ctx, digest(agent), []byte(session.Session), forgetAt)
}
