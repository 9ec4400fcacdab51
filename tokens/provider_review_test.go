package tokens

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// Package deploy tests the real API server. The replies here are those that it does not give on demand.
func TestOnlyTheClustersYesAdmitsAndOnlyItsNoRefuses(t *testing.T) {
	key := must(NewKey())
	token := tokenWith(key, `"aud":"issuer"`)
	review := func(status string) string { return `{"kind":"TokenReview","status":` + status + `}` }
	for name, c := range map[string]struct {
		code         int
		reply, fault string
		outage       bool
	}{
		"yes":             {201, review(`{"authenticated":true,"audiences":["issuer"]}`), "", false},
		"no":              {201, review(`{"user":{},"error":"invalid bearer token"}`), "deleted", false},
		"for itself only": {201, review(`{"authenticated":true}`), "does not accept", false},
		"our own login":   {401, `{"kind":"Status"}`, "answered 401", true},
		"throttled":       {429, token, "answered 429", true},
		"redirect":        {307, "", "answered 307", true},
		"another service": {200, `{"status":{}}`, "not a TokenReview", true},
		"no status":       {201, review(`null`), "not a TokenReview", true},
		"broken":          {201, `{"kind":` + token, "not a TokenReview", true},
	} {
		t.Run(name, func(t *testing.T) {
			var asked atomic.Int32
			cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				asked.Add(1)
				w.Header().Set("Location", r.URL.Path)
				w.WriteHeader(c.code)
				_, _ = io.WriteString(w, c.reply)
			}))
			defer cluster.Close()
			providers := configured(t, key,
				fmt.Sprintf("name: k8s, for: agent, audience: issuer, token_review: {url: %q, token_file: %q}", cluster.URL, tempFile(t, []byte("own"))),
				"name: lenient, for: agent, audience: issuer")

			_, err := providers.Verify(t.Context(), Agent, tokenWith(must(NewKey()), `"aud":"issuer"`), loopback)
			if err == nil || asked.Load() != 0 {
				t.Errorf("a token of another signer got %v, after %d reviews", err, asked.Load())
			}
			who, err := providers.Verify(t.Context(), Agent, token, loopback)
			expect(t, err, c.fault)
			if errors.Is(err, ErrUnavailable) != c.outage || who.ReviewAgain || !who.SessionsEndAt.IsZero() {
				t.Errorf("got %+v and %v", who, err)
			}
			checked := providers.Check(t.Context())["k8s"]
			if (checked != nil) != c.outage || strings.Contains(fmt.Sprint(err, checked), token) || strings.Contains(fmt.Sprint(err), cluster.URL) {
				t.Errorf("the caller is told %v, and the operator %v", err, checked)
			}
		})
	}
}

func TestEndWithTokenGivesTheExpiry(t *testing.T) {
	key := must(NewKey())
	providers := configured(t, key, "name: k8s, for: agent, audience: issuer, end_with_token: true")
	for exp, want := range map[float64]time.Time{float64(start.Unix()) + 60.9: start.Add(time.Minute), 1e300: time.Unix(lastExpiry, 0)} {
		who := must(providers.Verify(t.Context(), Agent, signed(key, with(alice, object{"exp": exp})), loopback))
		if !who.SessionsEndAt.Equal(want) || who.ReviewAgain {
			t.Errorf("exp %v: got %+v", exp, who)
		}
	}
}
