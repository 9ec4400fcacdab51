package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// probeTimeout bounds one request of a check, with its reply.
	probeTimeout = 15 * time.Second
	// A new GitHub token may be refused for tokenSpread, and its revocation is confirmed within trialRevokeTimeout.
	tokenSpread        = 5 * time.Second
	trialRevokeTimeout = 20 * time.Second
)

// Check implements backends.Checker. It tries the upstream with the secret, by requests that change nothing.
func (b *Backend) Check(ctx context.Context, actions []backends.Action) (findings []backends.Finding) {
	if b.config.MCP != nil {
		return b.checkMCP(ctx, actions)
	}
	if b.github != nil {
		return b.checkGitHub(ctx, actions)
	}
	if b.provider != nil {
		return b.checkAccounts()
	}
	value, err := b.source.get(ctx)
	if err != nil {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf("cannot get the upstream's secret: %v", err)}}
	}
	send, trial := b.sender(value), rest.Trial{Path: b.config.CheckPath}
	hasHTTP := len(actions) == 0 || trial.Path != ""
	for _, action := range actions {
		g, ok := action.Grant.(*Grant)
		switch {
		case !ok:
		case g.HTTP.Given():
			hasHTTP = true
			trial.Add(&g.HTTP, g.MaxUses != nil)
		default:
			findings = append(findings, checkGrant(ctx, action.Name, b.checker(g), send)...)
		}
	}
	if hasHTTP {
		findings = append(trial.Check(ctx, send), findings...)
	}
	return findings
}

// checker returns what tries the upstream for a grant of git or Kubernetes.
func (b *Backend) checker(g *Grant) protocol.Checker {
	if g.Git != nil {
		return b.git.Checker(g.Git)
	}
	return g.Kubernetes
}

func checkGrant(ctx context.Context, action string, checker protocol.Checker, send protocol.Sender) []backends.Finding {
	findings := checker.Check(ctx, send)
	for i := range findings {
		findings[i].Action = cmp.Or(findings[i].Action, action)
	}
	return findings
}

// sender returns a protocol.Sender. Neither its errors nor the headers and bodies of its replies hold the secret.
func (b *Backend) sender(value secret.Value) protocol.Sender {
	return func(ctx context.Context, out protocol.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		req, sent, err := b.upstreamRequest(ctx, out, value)
		var reply *http.Response
		if err == nil {
			reply, err = b.transport.RoundTrip(req)
		}
		if err != nil {
			cancel()
			return nil, errors.New(describe(err))
		}
		redactor := b.redactor(sent)
		redactor.maskHeader(reply.Header)
		raw := reply.Body
		body, err := decoded(reply)
		masked, writer := io.Pipe()
		go func() {
			defer cancel()
			defer raw.Close()
			if err == nil {
				err = redactor.copy(func(p []byte) error { _, err := writer.Write(p); return err }, body)
			}
			writer.CloseWithError(err)
		}()
		reply.Body = closer{masked, func() error { cancel(); return masked.Close() }}
		return reply, nil
	}
}

// closer is a reader with its own way to close.
type closer struct {
	io.Reader
	close func() error
}

func (c closer) Close() error { return c.close() }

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
func (b *Backend) checkWithToken(ctx context.Context, action binding.Action, grant backends.Grant, checker protocol.Checker) (findings []backends.Finding) {
	call := binding.Call{Type: action.Name, Args: rest.Examples(&action)}
	rendered, err := grant.Render(call.Args)
	if err != nil {
		return []backends.Finding{{Action: action.Name, Message: fmt.Sprintf("git was not tried: %v; give its arguments examples", err)}}
	}
	const name = "issuer:check"
	now := b.env.Now()
	rev := backends.Revocation{Lease: binding.NewID('l', now), Session: binding.NewID('s', now), Turn: 1}
	cred, err := b.github.Issue(ctx, backends.Request{
		Lease: rev.Lease, Session: rev.Session, Turn: rev.Turn, Principal: name, Agents: []string{name}, Call: call, Grant: rendered,
		ExpiresAt: now.Add(time.Minute), Record: func(_ context.Context, handle []byte) error { rev.Handle = handle; return nil },
	})
	if err != nil {
		findings = []backends.Finding{{Action: action.Name, Fatal: true, Message: fmt.Sprintf("cannot mint a GitHub token for %s: %v", call, err)}}
	} else {
		rev.Handle = cred.Handle
		findings = checkGrant(ctx, action.Name, checker, untilSpread(b.sender(cred.Fields["token"])))
	}
	if rev.Handle == nil {
		return findings
	}
	if err := b.revokeTrial(ctx, rev); err != nil {
		findings = append(findings, backends.Finding{Action: action.Name, Fatal: true,
			Message: fmt.Sprintf("cannot revoke the GitHub token of the check, which nobody holds: %v", err)})
	}
	return findings
}

// untilSpread repeats a request that is refused while its new token may not have reached all of GitHub.
func untilSpread(send protocol.Sender) protocol.Sender {
	spread := time.Now().Add(tokenSpread)
	return func(ctx context.Context, out protocol.Request) (*http.Response, error) {
		for {
			reply, err := send(ctx, out)
			if err != nil || reply.StatusCode != http.StatusUnauthorized || out.Anonymous || out.Stream != nil || time.Now().After(spread) {
				return reply, err
			}
			_ = reply.Body.Close()          // Only the status mattered.
			_ = sleep.For(ctx, time.Second) // If ctx has ended, the next request says so.
		}
	}
}

// revokeTrial revokes a check's GitHub token, even after an interrupt.
func (b *Backend) revokeTrial(ctx context.Context, rev backends.Revocation) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), trialRevokeTimeout)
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
