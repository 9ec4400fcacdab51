// Package vaultclient is the Vault client that the vault backend and the gateway share. It logs in, and keeps its
// token renewed. It takes no setting from VAULT_* variables, never resends a request that Vault may have acted on,
// and returns errors that quote no part of a reply.
package vaultclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// SilenceLimit bounds each request that a revocation waits for, so that one that was lost is soon sent again.
	SilenceLimit   = 5 * time.Second
	requestTimeout = 30 * time.Second
	maxReplyBytes  = 1 << 20
)

// Client is safe for concurrent use.
type Client struct {
	config    Config
	api       *api.Client
	transport *http.Transport
	now       func() time.Time

	cached     atomic.Pointer[token]
	refreshing chan struct{}
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Reply is Vault's answer, which is empty for a 204.
type Reply struct {
	api.Secret
	// TokenExpires is when the token that Do used expires, at which point Vault also revokes that token's leases. It
	// is zero if the token never expires, or if Vault would not say.
	TokenExpires time.Time
}

// Open takes a validated config and logs in in the background, so it succeeds
// while Vault is down.
func Open(config Config, log *slog.Logger, now func() time.Time) (*Client, error) {
	transport, err := setting.NewTransport(config.CAFile)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	transport.MaxIdleConnsPerHost, transport.IdleConnTimeout = 32, 30*time.Second
	c := &Client{config: config, transport: transport, now: now, refreshing: make(chan struct{}, 1)}
	c.api, err = newAPI(&api.Config{Address: config.Address, MaxRetries: 0, HttpClient: &http.Client{
		Transport: sendOnce{c.transport},
		// The library follows a standby's redirect itself, and refuses one from https to http.
		CheckRedirect: setting.NoRedirects,
	}})
	if err != nil {
		return nil, fmt.Errorf("address: %w", err)
	}
	c.api.ClearToken()
	c.api.SetHeaders(http.Header{api.RequestHeaderName: {"true"}})
	c.api.SetWrappingLookupFunc(func(string, string) string { return "" })
	if config.Namespace != "" {
		c.api.SetNamespace(config.Namespace)
	}
	var ctx context.Context
	ctx, c.stop = context.WithCancel(context.Background())
	c.background.Go(func() { c.keepAlive(ctx, log) })
	return c, nil
}

// newAPI works around the library, which parses VAULT_* variables even when it is given a config, and fails on a
// malformed one. Only after such a failure are they unset, for the length of a second attempt.
func newAPI(config *api.Config) (*api.Client, error) {
	if client, err := api.NewClient(config); err == nil {
		return client, nil
	}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "VAULT_") {
			_ = os.Unsetenv(name) // If this fails, so does NewClient.
			defer os.Setenv(name, value)
		}
	}
	return api.NewClient(config)
}

// Close stops renewal. It leaves the token alive, since leases may depend on it.
func (c *Client) Close() error {
	c.stop()
	c.background.Wait()
	c.transport.CloseIdleConnections()
	return nil
}

// Do sends a request to a path below /v1/ with the client's own token. If Vault
// no longer knows that token, it logs in again and repeats the refused request.
func (c *Client) Do(ctx context.Context, method, path string, body map[string]any) (Reply, error) {
	for repeated := false; ; repeated = true {
		t, err := c.token(ctx)
		if err != nil {
			return Reply{}, err
		}
		reply, err := c.DoAs(ctx, t.value, method, path, body)
		if repeated || !invalidToken(err) {
			reply.TokenExpires = t.expires
			return reply, err
		}
		c.cached.CompareAndSwap(t, nil)
	}
}

// DoAs sends a request with the given token.
func (c *Client) DoAs(ctx context.Context, token secret.Value, method, path string, body map[string]any) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer func() {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			c.transport.CloseIdleConnections() // What silenced this connection has probably broken those too.
		}
	}()
	req := c.api.NewRequest(method, "/v1/"+path)
	req.ClientToken = token.Reveal()
	if body != nil {
		if err := req.SetJSONBody(body); err != nil {
			return Reply{}, err
		}
	}
	resp, err := c.api.RawRequestWithContext(ctx, req) //nolint:staticcheck // The only call that takes a token per request.
	if resp != nil {
		defer resp.Body.Close()
	}
	switch {
	case err != nil:
		return Reply{}, explain(err, path)
	case resp.StatusCode == http.StatusNoContent:
		return Reply{}, nil
	}
	parsed, err := api.ParseSecret(resp.Body)
	if err != nil || parsed == nil || resp.StatusCode != http.StatusOK {
		return Reply{}, &failure{
			sentence: fmt.Sprintf("the reply (status %d) is cut short or is not Vault's; "+
				"check address, and any proxy before Vault", resp.StatusCode),
		}
	}
	return Reply{Secret: *parsed}, nil
}

// sendOnce stops net/http from resending a GET when a reused connection drops, because in Vault a GET can mint a
// credential. It gives the request an empty body that cannot be rewound: net/http never resends such a request, and
// does not send the empty body. It also limits the size of the reply.
type sendOnce struct{ next http.RoundTripper }

func (s sendOnce) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet {
		req = req.Clone(req.Context())
		req.Body, req.GetBody = io.NopCloser(strings.NewReader("")), nil
	}
	resp, err := s.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReplyBytes)
	}
	return resp, err
}
