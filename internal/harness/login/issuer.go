package login

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	harnessPath   = "/v1/login/harness"
	maxReplyBytes = 8 << 20
)

// Harness asks the issuer for what a run would otherwise read from a config file.
func (l *Login) Harness(ctx context.Context) (harness api.Harness, err error) {
	token, err := l.Token(ctx)
	if err != nil {
		return harness, err
	}
	err = getFromIssuer(ctx, l.URL, harnessPath, token, &harness)
	if reason := client.Reason(err); reason == "invalid_token" || reason == "forbidden" {
		err = fmt.Errorf("%w Run: %s", err, l.Command()) //nolint:staticcheck // The issuer's message is a whole sentence.
	}
	return harness, err
}

// fetchName has the issuer verify the login's JWT, and returns what it calls the person.
func (l *Login) fetchName(ctx context.Context) (string, error) {
	if l.Role == tokens.Admin {
		var caller api.Caller
		err := getFromIssuer(ctx, l.URL, "/v1/admin/me", l.JWT, &caller)
		return caller.Name, err
	}
	var harness api.Harness
	err := getFromIssuer(ctx, l.URL, harnessPath, l.JWT, &harness)
	return harness.Principal, err
}

// getFromIssuer decodes the JSON of a GET into reply. It sends token unless that is zero.
// Its errors are those of package client.
func getFromIssuer(ctx context.Context, address, path string, token secret.Value, reply any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address+path, nil)
	if err != nil {
		return err
	}
	if !token.IsZero() {
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	resp, err := httpClient.Do(req) //nolint:gosec // The person named the issuer.
	if err != nil {
		return fmt.Errorf("%w at %s: %w", client.ErrUnreachable, address, causeOf(err))
	}
	defer resp.Body.Close()
	body := io.LimitReader(resp.Body, maxReplyBytes)
	var refused api.Error
	switch {
	case resp.StatusCode == http.StatusOK && json.UnmarshalRead(body, reply) == nil:
		return nil
	case json.UnmarshalRead(body, &refused) == nil && refused.Reason != "":
		return &client.Error{Reason: refused.Reason, Message: printable.Line(printable.Cut(refused.Description, 1000))}
	case resp.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("%w: %s answered %d", client.ErrUnreachable, address, resp.StatusCode)
	}
	return fmt.Errorf("%s answered %d, and not as an issuer would; check the address", address, resp.StatusCode)
}
