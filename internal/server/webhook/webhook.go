// Package webhook posts each request for approval to a service or a Slack channel, signed as the Standard Webhooks
// specification describes. The receiver's address may be a secret, so no error holds any part of it.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// Sender posts to one receiver.
type Sender struct {
	url, key secret.Value
	slack    bool
	http     *http.Client
}

// New reads the webhook's files. A Sender keeps no connection, so one may be made for each message.
func New(cfg config.Webhook) (_ *Sender, err error) {
	s := &Sender{url: secret.New(cfg.URL), slack: cfg.Format == "slack"}
	if cfg.URLFile != "" {
		if s.url, err = cfg.URLFile.Secret(); err != nil {
			return nil, fmt.Errorf("approvals.webhook.url_file: %w", err)
		}
		if setting.CheckURL("", s.url.Reveal(), cfg.AllowPlainHTTP) != nil {
			return nil, fmt.Errorf("approvals.webhook.url_file: %s must hold one https URL, without a user name; "+
				"http needs loopback or allow_plain_http", cfg.URLFile)
		}
	}
	if cfg.SecretFile != "" {
		if s.key, err = readKey(cfg.SecretFile); err != nil {
			return nil, fmt.Errorf("approvals.webhook.secret_file: %w", err)
		}
	}
	if s.http, err = setting.NewHTTPClient(cfg.CAFile); err != nil {
		return nil, fmt.Errorf("approvals.webhook.ca_file: %w", err)
	}
	return s, nil
}

func readKey(file setting.File) (secret.Value, error) {
	text, err := file.Secret()
	if err != nil {
		return text, err
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text.Reveal(), "whsec_"))
	if err != nil || len(key) < 24 || len(key) > 64 {
		return secret.Value{}, fmt.Errorf("%s must hold whsec_ and 24 to 64 bytes in base64; make one with: "+
			"echo whsec_$(openssl rand -base64 32)", file)
	}
	return secret.New(string(key)), nil
}

// Send posts the approval once, without retrying. Any answer other than 2xx is an error.
func (s *Sender) Send(ctx context.Context, a api.Approval, now time.Time) error {
	message := object{"type": "approval.requested", "timestamp": a.CreatedAt, "data": a}
	if s.slack {
		message = slackMessage(a)
	}
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url.Reveal(), bytes.NewReader(body))
	if err != nil {
		return errors.New("the address is not a URL")
	}
	req.Header.Set("Content-Type", "application/json")
	if !s.key.IsZero() {
		timestamp := strconv.FormatInt(now.Unix(), 10)
		req.Header.Set("Webhook-Id", a.ID)
		req.Header.Set("Webhook-Timestamp", timestamp)
		req.Header.Set("Webhook-Signature", signature(s.key, a.ID, timestamp, body))
	}
	resp, err := s.http.Do(req) //nolint:gosec // The operator's own address.
	if err != nil {
		return errors.New(describeSendError(err))
	}
	defer resp.Body.Close()
	switch resp.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("the receiver answered %d, and redirects are not followed; give its final address", resp.StatusCode)
	}
	return fmt.Errorf("the receiver answered %d", resp.StatusCode)
}

func signature(key secret.Value, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(key.Reveal()))
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// describeSendError says why a request got no answer. It avoids the error's own text, which has the URL or its host.
func describeSendError(err error) string {
	var errno syscall.Errno
	switch {
	case errors.As(err, new(*net.DNSError)):
		return "the receiver's name cannot be resolved"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the receiver's certificate is not trusted for its name; check it, or set ca_file"
	case errors.Is(err, context.DeadlineExceeded):
		return "the receiver did not answer in time"
	case errors.As(err, &errno):
		return "the receiver cannot be reached: " + errno.Error()
	}
	return "the receiver gave no HTTP answer"
}
