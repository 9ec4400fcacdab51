package account

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// cannedReply is a transport that gives one answer, and uses no network.
type cannedReply struct {
	status int
	body   []byte
}

func (c cannedReply) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: c.status, Body: io.NopCloser(bytes.NewReader(c.body))}, nil
}

func answering(preset string, status int, body []byte) *Provider {
	return &Provider{
		config: Config{TokenURL: "http://127.0.0.1/token"}, preset: presets[preset], //nolint:gosec // An address.
		http: &http.Client{Transport: cannedReply{status, body}, CheckRedirect: setting.NoRedirects},
	}
}

var lives = map[string]time.Duration{
	`{"access_token":"12345678","expires_in":3600}`:                   time.Hour,
	`{"access_token":"12345678","expires_in":"3600"}`:                 time.Hour,
	`{"access_token":"12345678","expires_in":7776000}`:                90 * 24 * time.Hour,
	`{"access_token":"12345678","expires_in":1e300}`:                  longestLife,
	`{"access_token":"12345678","expires_in":"NaN"}`:                  0,
	`{"access_token":"12345678","expires_in":-1,"scope":["a"]}`:       0,
	`{"access_token":"12345678","expires_in":null,"error":null}`:      0,
	"\ufeff" + `{"access_token":"12345678","expires_in":60}` + "\r\n": time.Minute,
}

func TestTheLifeOfAToken(t *testing.T) {
	for reply, want := range lives {
		if g, err := answering("", 200, []byte(reply)).refresh(t.Context(), secret.New("old")); err != nil || g.life != want {
			t.Errorf("%s: got %v, %v", reply, g.life, err)
		}
	}
}

func FuzzTokenReply(f *testing.F) {
	for reply := range lives {
		f.Add(uint16(0), []byte(reply))
	}
	for _, reply := range []string{
		`{"error":"invalid_grant"}`, `{"error":"Token 12345678"}`, `{"ok":false}`, `<html>`, `null`, `{"refresh_token":"new"}`,
		`{"access_token":"1234\r\nX: 5678"}`, `{"ok":true,"authed_user":{"access_token":"12345678","scope":"\ud800"}}`, `{"authed_user":[]}`,
	} {
		for _, status := range []uint16{200, 302, 400, 429, 503} {
			f.Add(status-200, []byte(reply))
		}
	}
	safeError := regexp.MustCompile(`^the provider( answered \d{3}(, [a-z_]{1,40})?|'s reply has no access token that the gateway can send)$`)
	f.Fuzz(func(t *testing.T, above200 uint16, body []byte) {
		status := 200 + int(above200)%400
		for _, preset := range []string{"", "slack"} {
			p := answering(preset, status, body)
			check := func(g grant, err error) {
				switch {
				case err == nil && (status >= 300 || !setting.IsSendable(g.access.Reveal()) || g.life < 0 || g.life > longestLife):
					t.Errorf("took %+v", g)
				case err != nil && !safeError.MatchString(err.Error()):
					t.Errorf("the error quotes the reply: %v", err)
				case (p.isDead(err) || p.mayBeDead(err)) && (status >= 500 || status == 429):
					t.Errorf("%v ends a grant", err)
				case len(g.scope) > maxScopeBytes || !utf8.ValidString(g.scope):
					t.Errorf("the scope is %q", g.scope)
				}
			}
			check(p.redeem(t.Context(), "code", "verifier"))
			check(p.refresh(t.Context(), secret.New("old")))
		}
	})
}
