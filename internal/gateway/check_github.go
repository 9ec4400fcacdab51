package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

// checkRevokeTimeout is how long a check waits for GitHub to confirm the revocation of its token.
const checkRevokeTimeout = 20 * time.Second

// checkGitHub has the github backend try the API with the app's key. git is served from another address, so each grant
// of git is tried as well, with a token of its own.
func (b *Backend) checkGitHub(ctx context.Context, actions []backends.Action) (findings []backends.Finding) {
	if checker, ok := b.github.(backends.Checker); ok {
		findings = checker.Check(ctx, actions)
	}
	for _, finding := range findings {
		if finding.Fatal {
			return findings
		}
	}
	for _, action := range actions {
		if g, ok := action.Grant.(*Grant); ok && g.Git != nil && action.Backend == b.env.Name {
			findings = append(findings, b.checkWithToken(ctx, action.Action, g.github, b.checker(g))...)
		}
	}
	return findings
}

// checkWithToken mints a GitHub token for an action's examples, lets checker use it, and revokes it.
func (b *Backend) checkWithToken(
	ctx context.Context, action binding.Action, grant backends.Grant, checker protocol.Checker,
) (findings []backends.Finding) {
	call := binding.Call{Type: action.Name, Args: protocol.Examples(&action)}
	rendered, err := grant.Render(call.Args)
	if err != nil {
		message := fmt.Sprintf("git was not tried: %v; give its arguments examples", err)
		return []backends.Finding{{Action: action.Name, Message: message}}
	}
	const name = "issuer:check"
	now := b.env.Now()
	rev := backends.Revocation{Lease: binding.NewID('l', now), Session: binding.NewID('s', now), Turn: 1}
	cred, err := b.github.Issue(ctx, backends.Request{
		Lease: rev.Lease, Session: rev.Session, Turn: rev.Turn, Principal: name, Agents: []string{name}, Call: call, Grant: rendered,
		ExpiresAt: now.Add(time.Minute), Record: func(_ context.Context, handle []byte) error { rev.Handle = handle; return nil },
	})
	if err != nil {
		message := fmt.Sprintf("cannot mint a GitHub token for %s: %v", call, err)
		findings = []backends.Finding{{Action: action.Name, Fatal: true, Message: message}}
	} else {
		rev.Handle = cred.Handle
		findings = checkGrant(ctx, action.Name, checker, retryWhileTokenIsNew(b.sender(cred.Fields["token"])))
	}
	if rev.Handle == nil {
		return findings
	}
	if err := b.revokeCheckToken(ctx, rev); err != nil {
		findings = append(findings, backends.Finding{Action: action.Name, Fatal: true,
			Message: fmt.Sprintf("cannot revoke the GitHub token of the check, which nobody holds: %v", err)})
	}
	return findings
}

// retryWhileTokenIsNew repeats a request that is refused while its new token may not have reached all of GitHub.
func retryWhileTokenIsNew(send protocol.Sender) protocol.Sender {
	deadline := time.Now().Add(protocol.NewTokenDelay)
	return func(ctx context.Context, out protocol.Request) (*http.Response, error) {
		for {
			reply, err := send(ctx, out)
			mayRetry := !out.Anonymous && out.Stream == nil && time.Now().Before(deadline)
			if err != nil || reply.StatusCode != http.StatusUnauthorized || !mayRetry {
				return reply, err
			}
			_ = reply.Body.Close()          // Only the status mattered.
			_ = sleep.For(ctx, time.Second) // If ctx has ended, the next request says so.
		}
	}
}

// revokeCheckToken revokes a check's GitHub token, even after an interrupt.
func (b *Backend) revokeCheckToken(ctx context.Context, rev backends.Revocation) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkRevokeTimeout)
	defer cancel()
	for {
		_, err := b.github.Revoke(ctx, rev)
		retry, ok := errors.AsType[*backends.RetryError](err)
		if !ok {
			return err
		}
		if sleep.For(ctx, max(retry.At.Sub(b.env.Now()), lockPollInterval)) != nil {
			return err
		}
	}
}
