package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/stdio"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// sharedRoute returns a route with the backend's own secret, for what happens outside any lease.
func (b *Backend) sharedRoute(ctx context.Context, principal string) (mcpclient.Route, error) {
	value, err := b.source.get(ctx)
	if err != nil {
		return mcpclient.Route{}, err
	}
	if b.provider != nil {
		principal = "" // A person's connections and home see no secret but their own.
	}
	return b.route(principal, value, b.config.endpoint())
}

// route returns the call's way to the MCP server, or a refusal.
func (r *toolRun) route(endpoint protocol.Request) (mcpclient.Route, error) {
	route, err := r.backend.route(r.Lease.Principal, r.secret, endpoint)
	if err != nil {
		return route, r.backend.noSecret(err)
	}
	return route, nil
}

// reroute is route with the token that the principal's account has by now, if the backend uses accounts.
func (r *toolRun) reroute(ctx context.Context, endpoint protocol.Request) (mcpclient.Route, error) {
	if r.backend.provider != nil {
		renewed, why := r.backend.secretFor(ctx, r.Lease.Principal)
		if why != nil {
			return mcpclient.Route{}, why
		}
		r.secret = renewed
	}
	return r.route(endpoint)
}

// route returns a principal's way to the MCP server. value is the upstream's secret, if it has one.
func (b *Backend) route(principal string, value secret.Value, endpoint protocol.Request) (mcpclient.Route, error) {
	extra, err := b.config.extraSecrets()
	if err != nil {
		return mcpclient.Route{}, err
	}
	all := []secret.Value{value}
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %q %q", value.Reveal(), endpoint.Path, endpoint.Query, endpoint.Header)
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		all = append(all, extra[name])
		fmt.Fprintf(digest, " %q", extra[name].Reveal())
	}
	route := mcpclient.Route{
		Principal: principal, Fingerprint: [sha256.Size]byte(digest.Sum(nil)), NewMask: func() func([]byte) { return maskOf(all) },
	}
	if b.provider != nil && principal != "" {
		route.Outdated = func(ctx context.Context) bool { return b.accounts.Outdated(ctx, principal, b.env.Name, value) }
	}
	if !b.config.MCP.IsCommand() {
		route.Send = func(req *http.Request) (*http.Response, error) {
			return b.sendMCP(req, principal, endpoint, value, extra)
		}
		return route, nil
	}
	if name := b.config.MCP.SecretVariable; name != "" {
		extra[name] = value
	}
	route.Start = func() (*stdio.Process, error) { return b.startMCP(principal, extra) }
	return route, nil
}

// extraSecrets reads the files of mcp.secret_env or mcp.secret_headers.
func (c *Config) extraSecrets() (map[string]secret.Value, error) {
	values := map[string]secret.Value{}
	if c.MCP == nil {
		return values, nil
	}
	byKey := map[string]map[string]setting.File{"mcp.secret_env": c.MCP.SecretEnv, "mcp.secret_headers": c.MCP.SecretHeaders}
	for key, files := range byKey {
		for name, file := range files {
			value, err := file.Secret()
			if size := len(value.Reveal()); err == nil && (size < setting.ShortestSecret || size > setting.LongestSecret) {
				err = fmt.Errorf("the secret in %s must be %d to %d bytes long, so that it can be redacted",
					file, setting.ShortestSecret, setting.LongestSecret)
			}
			if err != nil {
				return nil, setting.Errorf(key+"."+name, "%v", err)
			}
			values[name] = value
		}
	}
	return values, nil
}

// sendMCP sends a request of the SDK to the endpoint, with the secrets. Its errors quote nothing of either.
func (b *Backend) sendMCP(
	from *http.Request, principal string, out protocol.Request, value secret.Value, headers map[string]secret.Value,
) (*http.Response, error) {
	fixed := out.Header
	out.Method, out.Header, out.Anonymous = from.Method, from.Header.Clone(), value.Reveal() == ""
	maps.Copy(out.Header, fixed)
	for name, value := range headers {
		out.Header.Set(name, value.Reveal())
	}
	if from.Body != nil {
		out.Body, _ = io.ReadAll(from.Body) // It is in memory.
		_ = from.Body.Close()
	}
	req, _, err := b.upstreamRequest(from.Context(), out, value)
	var reply *http.Response
	if err == nil {
		reply, err = b.transport.RoundTrip(req)
	}
	if err != nil {
		return nil, cmp.Or(from.Context().Err(), errors.New(describeNetworkError(err)))
	}
	if reply.StatusCode == http.StatusUnauthorized {
		if why := b.secretRefused(from.Context(), principal, value); why != nil {
			return nil, errors.Join(why, reply.Body.Close())
		}
	}
	return withPlainBody(reply)
}

// startMCP starts a principal's own process of the server, in a home that no other principal's has.
func (b *Backend) startMCP(principal string, secrets map[string]secret.Value) (*stdio.Process, error) {
	if b.env.Sandbox == nil {
		return nil, errors.New("the issuer has not said what a server must be kept from")
	}
	c, sandbox, digest := b.config.MCP, b.env.Sandbox(), sha256.Sum256([]byte(principal))
	home := filepath.Join(sandbox.Homes, b.env.Name, fmt.Sprintf("%x", digest[:16]))
	return stdio.Start(stdio.Command{
		Args: c.Command, Env: c.Env, Secrets: secrets, Home: home,
		Read: c.Read, Write: c.Write, Hide: sandbox.Hide, Protect: sandbox.Protect, AcceptGaps: c.AcceptGaps,
	})
}
