// Package adminclient calls the issuer's admin routes, from its host or from elsewhere. It follows no redirect, and
// refuses to send a provider's admin token over plain HTTP to any address but loopback.
package adminclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// requestTimeout is longer than the longest wait that any admin route accepts.
	requestTimeout = 90 * time.Second
	maxReplyBytes  = 256 << 20
)

// Client acts as one admin.
type Client struct {
	url   string
	http  *http.Client
	token func() (secret.Value, error)
	// onHost says that the address and the keys came from a config file.
	onHost bool
}

// Refusal is the error for a request that the issuer refused: its HTTP status, and the issuer's explanation.
type Refusal struct {
	Status      int
	Description string
}

func (r *Refusal) Error() string { return r.Description }

// Remote returns a client with a token from an admin provider. It reads the file
// for each request. An empty caFile trusts the system's certificates.
func Remote(address string, tokenFile, caFile setting.File) (*Client, error) {
	if err := setting.CheckURL("--url", address, true); err != nil {
		return nil, err
	}
	if setting.IsPlainOffLoopback(address) {
		return nil, fmt.Errorf("%s would carry an admin's token in clear; "+
			"use https, or run the command on the issuer's host", address)
	}
	transport, err := setting.NewTransport(caFile)
	if err != nil {
		return nil, err
	}
	return newClient(address, transport, func() (secret.Value, error) {
		token, err := tokenFile.Secret()
		if err == nil && strings.ContainsFunc(token.Reveal(), func(r rune) bool { return r <= ' ' || r > '~' }) {
			return secret.Value{}, fmt.Errorf("%s is not one token; write only the JWT into it, on one line", tokenFile)
		}
		return token, err
	}), nil
}

// SignedIn returns a client that asks token for an admin's JWT before each request.
func SignedIn(address string, caFile setting.File, token func() (secret.Value, error)) (*Client, error) {
	transport, err := setting.NewTransport(caFile)
	if err != nil {
		return nil, err
	}
	return newClient(address, transport, token), nil
}

func newClient(address string, transport *http.Transport, token func() (secret.Value, error)) *Client {
	return &Client{url: strings.TrimSuffix(address, "/"), token: token, http: &http.Client{
		Transport: transport, Timeout: requestTimeout,
		CheckRedirect: setting.NoRedirects,
	}}
}

// Do calls a route such as /v1/admin/leases. The query, the body and the reply,
// which are JSON, may each be nil. A refusal's error is a *Refusal.
func (c *Client) Do(ctx context.Context, method, path string, query url.Values, body, reply any) error {
	req, err := c.request(ctx, method, path, query, body)
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		// Do always returns a *url.Error, whose own text would only repeat the address.
		return fmt.Errorf("no answer from the issuer at %s: %w%s", c.url, errors.Unwrap(err), c.adviceOn(err))
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err != nil {
		return fmt.Errorf("the answer from %s was cut short: %w", c.url, err)
	}
	var refused api.Error
	if resp.StatusCode/100 == 2 {
		if reply == nil && (resp.StatusCode == http.StatusNoContent || json.Valid(text)) {
			return nil
		}
		if json.Unmarshal(text, reply) == nil {
			if receipt, ok := reply.(*api.Receipt); ok {
				receipt.Settled = resp.StatusCode == http.StatusOK
			}
			return nil
		}
	} else if json.Unmarshal(text, &refused) == nil && refused.Reason != "" {
		if c.onHost && resp.StatusCode == http.StatusUnauthorized {
			refused.Description += fmt.Sprintf(" The issuer at %s may run from another config; "+
				"name that one with --config.", c.url)
		}
		return &Refusal{Status: resp.StatusCode, Description: refused.Description}
	}
	return fmt.Errorf("%s answered %s, and not as an issuer would; check the address", c.url, resp.Status)
}

// adviceOn returns the next step, if one is known, after a request that got no answer.
func (c *Client) adviceOn(err error) string {
	switch {
	case !errors.Is(err, syscall.ECONNREFUSED):
		return ""
	case c.onHost:
		return "; start it with: issuer serve"
	}
	return "; check --url, and that the issuer is running"
}

func (c *Client) request(ctx context.Context, method, path string, query url.Values, body any) (*http.Request, error) {
	token, err := c.token()
	if err != nil {
		return nil, err
	}
	var text []byte
	if body != nil {
		if text, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = query.Encode()
	req.Header.Set("Authorization", "Bearer "+token.Reveal())
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	return req, nil
}

// Revoke ends what the order names, and waits up to wait for its credentials to die.
func (c *Client) Revoke(ctx context.Context, order api.Revoke, wait time.Duration) (receipt api.Receipt, err error) {
	err = c.Do(ctx, http.MethodPost, "/v1/admin/revocations", url.Values{"wait": {wait.String()}}, order, &receipt)
	if err == nil && receipt.Sessions == nil {
		err = fmt.Errorf("%s answered without a receipt, so nothing is known to be revoked; check the address", c.url)
	}
	return receipt, err
}
