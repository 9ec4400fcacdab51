// Package tokenreview asks a Kubernetes cluster whether it still accepts a token. A signature alone cannot show that
// the token's pod or service account has been deleted. Only the cluster's own no is a refusal: any other failure is
// an outage.
package tokenreview

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	apiVersion      = "authentication.k8s.io/v1"
	defaultInterval = 30 * time.Second
	timeout         = 5 * time.Second
	maxConnections  = 16
	maxReplySize    = 1 << 20
)

// Config is a provider's token_review.
type Config struct {
	URL       string        `yaml:"url" doc:"The cluster's API server; https://kubernetes.default.svc from inside it."`
	CAFile    setting.File  `yaml:"ca_file" doc:"The certificates to trust for it, instead of the system's."`
	TokenFile setting.File  `yaml:"token_file" doc:"The token of an account that may create tokenreviews; read at every request."`
	Interval  time.Duration `yaml:"interval" doc:"With end_with_token: how often to ask again about each session's token; 30s by default."`
}

// Validate checks the section.
func (c *Config) Validate() error {
	switch {
	case c.URL == "":
		return setting.Errorf("url",
			"is missing; write the API server's address, which is https://kubernetes.default.svc from inside the cluster")
	case c.TokenFile == "":
		return setting.Errorf("token_file", "is missing; name the token of an account that may create tokenreviews")
	case c.Interval != 0 && (c.Interval < time.Second || c.Interval > time.Hour):
		return setting.Errorf("interval", "%v is out of range; write 1s to 1h", c.Interval)
	}
	return setting.CheckURL("url", c.URL, false)
}

// Every returns how often to ask again about the token of a live session.
func (c *Config) Every() time.Duration { return cmp.Or(c.Interval, defaultInterval) }

// outage is a failure to get the cluster's answer. Its summary is safe to show any caller. Its detail has addresses and
// paths, and is for an operator only.
type outage struct {
	summary string
	detail  error
}

func (e *outage) Error() string {
	text := "the cluster cannot review the token: " + e.summary
	if e.detail != nil {
		text += ": " + e.detail.Error()
	}
	return text
}

// Is makes it match jwks.ErrUnavailable, so that callers treat it as any other outage of a provider.
func (e *outage) Is(target error) bool { return target == jwks.ErrUnavailable }

// ErrRefused is the cluster's no.
var ErrRefused = errors.New("the cluster does not accept the token; its pod or service account may have been deleted")

// Client asks one cluster about tokens for one audience. It is safe for concurrent use.
type Client struct {
	config   Config
	audience string
	http     *http.Client
	// inFlight joins the requests about one token, so that its holder cannot take every connection.
	// It is no singleflight.Group, which every user of package client would then link.
	inFlight sync.Map
}

// New checks the config and reads its CA file. It uses no network.
func New(config Config, audience string) (*Client, error) {
	if err := config.Validate(); err != nil {
		return nil, fmt.Errorf("token_review.%w", err)
	}
	transport, err := setting.NewTransport(config.CAFile)
	if err != nil {
		return nil, fmt.Errorf("token_review.ca_file: %w", err)
	}
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost, transport.IdleConnTimeout = maxConnections, maxConnections, time.Minute
	return &Client{
		config: config, audience: audience, http: &http.Client{Transport: transport, CheckRedirect: setting.NoRedirects},
	}, nil
}

// Verify returns nil only if the cluster accepts the token. Its error is safe to show the token's holder, and is
// ErrRefused or matches jwks.ErrUnavailable.
func (c *Client) Verify(ctx context.Context, token secret.Value) error {
	ask, _ := c.inFlight.LoadOrStore(token.Reveal(), sync.OnceValues(func() (bool, error) {
		defer c.inFlight.Delete(token.Reveal())
		// Others may wait for this answer, so the request outlasts its first caller.
		return c.Accepts(context.WithoutCancel(ctx), token)
	}))
	accepted, err := ask.(func() (bool, error))()
	if failure, failed := errors.AsType[*outage](err); failed {
		return &outage{summary: failure.summary}
	}
	if !accepted {
		return ErrRefused
	}
	return nil
}

// Check finds out whether the cluster answers, by asking about text that is no token.
func (c *Client) Check(ctx context.Context) error {
	_, err := c.Accepts(ctx, secret.New("issuer-check"))
	return err
}

// Accepts returns the cluster's answer. An error means that there was none, and is for an operator.
func (c *Client) Accepts(ctx context.Context, token secret.Value) (bool, error) {
	text := jwks.Trim(token.Reveal()) // The API server compares tokens byte for byte.
	body, err := json.Marshal(map[string]any{
		"apiVersion": apiVersion, "kind": "TokenReview", "spec": map[string]any{"token": text, "audiences": []string{c.audience}},
	})
	if err != nil {
		return false, &outage{summary: "it is not UTF-8 text"}
	}
	data, err := c.post(ctx, body)
	if err != nil {
		return false, err
	}
	var reply struct {
		Kind   string `json:"kind"`
		Status *struct {
			Authenticated bool     `json:"authenticated"`
			Audiences     []string `json:"audiences"`
		} `json:"status"`
	}
	// The parser's error is dropped, since the reply repeats the token.
	if json.Unmarshal(data, &reply) != nil || reply.Kind != "TokenReview" || reply.Status == nil {
		return false, &outage{"its reply is not a TokenReview", errors.New("check token_review.url")}
	}
	// A yes without our audience says only that the token is good for the API server itself.
	return reply.Status.Authenticated && slices.Contains(reply.Status.Audiences, c.audience), nil
}

func (c *Client) post(ctx context.Context, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	own, err := c.config.TokenFile.Secret()
	if err != nil {
		return nil, &outage{"token_review.token_file cannot be read", err}
	}
	address := strings.TrimSuffix(c.config.URL, "/") + "/apis/" + apiVersion + "/tokenreviews"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, &outage{"its address is not a URL", err}
	}
	req.Header.Set("Authorization", "Bearer "+own.Reveal())
	req.Header.Set("Content-Type", "application/json")
	// A review changes nothing. This unsent header lets net/http repeat it if an idle connection turns out closed.
	req.Header["Idempotency-Key"] = nil
	resp, err := c.http.Do(req) //nolint:gosec // The operator names the address.
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, &outage{"its certificate is not trusted (see token_review.ca_file)", err}
	} else if err != nil {
		return nil, &outage{"it did not answer", err}
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated && resp.StatusCode != http.StatusOK {
		detail := fmt.Errorf("POST %s must succeed; "+
			"the account of token_review.token_file needs a ClusterRole that may create tokenreviews", address)
		return nil, &outage{fmt.Sprintf("it answered %d", resp.StatusCode), detail}
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReplySize))
	if err != nil {
		return nil, &outage{"its reply was cut short", err}
	}
	return data, nil
}
