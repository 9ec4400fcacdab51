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
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/secret"
)

// probeTimeout bounds one request of a check, with its reply.
const probeTimeout = 15 * time.Second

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
	send, httpChecker := b.sender(value), rest.Checker{Path: b.config.CheckPath}
	hasHTTP := len(actions) == 0 || httpChecker.Path != ""
	for _, action := range actions {
		g, ok := action.Grant.(*Grant)
		switch {
		case !ok:
		case g.HTTP.Given():
			hasHTTP = true
			httpChecker.Add(&g.HTTP, g.MaxUses != nil)
		default:
			findings = append(findings, checkGrant(ctx, action.Name, b.checker(g), send)...)
		}
	}
	if hasHTTP {
		findings = append(httpChecker.Check(ctx, send), findings...)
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
			return nil, errors.New(describeNetworkError(err))
		}
		redactor := b.redactor(sent)
		redactor.maskHeader(reply.Header)
		raw := reply.Body
		body, err := plainBody(reply)
		masked, writer := io.Pipe()
		go func() {
			defer cancel()
			defer raw.Close()
			if err == nil {
				err = redactor.copy(func(p []byte) error { _, err := writer.Write(p); return err }, body)
			}
			writer.CloseWithError(err)
		}()
		reply.Body = readCloser{masked, closerFunc(func() error { cancel(); return masked.Close() })}
		return reply, nil
	}
}

type closerFunc func() error

func (f closerFunc) Close() error { return f() }
