package gateway_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func startPing(t *testing.T, grant, secret string, handler http.HandlerFunc) *servertest.Site {
	upstream := httptest.NewServer(handler)
	t.Cleanup(upstream.Close)
	return servertest.Start(t, servertest.Options{
		YAML: "backends: [{name: api, type: gateway, upstream: '" + upstream.URL + "', secret_file: key}]\n" +
			"actions: [{name: ping, backend: api, grant: " + grant + "}]\n",
		Files: map[string]string{"key": secret},
	})
}

func TestAFloodWithADeadTokenIsThrottled(t *testing.T) {
	site := startPing(t, "{method: GET, path: /ping}", "an-upstream-secret", func(http.ResponseWriter, *http.Request) {})
	_, turn := site.Turn(t, nil)
	dead, live := acquire(t, turn, "ping", nil), acquire(t, turn, "ping", nil)
	servertest.Release(t, dead)
	var limited, refused atomic.Int32
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			for n := 0; n < 100 && limited.Load() == 0; n++ {
				resp := open(t, dead.Connection["url"], dead.Token.Reveal(), "GET /ping", "")
				if _ = resp.Body.Close(); resp.StatusCode == http.StatusTooManyRequests {
					limited.Add(1)
				} else {
					refused.Add(1)
				}
			}
		})
	}
	if wg.Wait(); limited.Load() == 0 {
		t.Error("no request of the flood was throttled")
	}
	denials := slices.DeleteFunc((&world{Site: site}).audit(t), func(r audit.Record) bool { return r.Event != audit.Denied })
	if len(denials) == 0 || len(denials) > int(refused.Load()) {
		t.Errorf("%d requests were refused and %d throttled, and the audit log has %d denials", refused.Load(), limited.Load(), len(denials))
	}
	send(t, live, "GET /ping", "").is(t, http.StatusOK, "")
}

func TestACountedRequestIsNotSentAgain(t *testing.T) {
	var arrivals atomic.Int32
	site := startPing(t, "{method: GET, path: /ping, max_uses: 2}", "an-upstream-secret", func(_ http.ResponseWriter, r *http.Request) {
		if len(r.TransferEncoding) > 0 {
			t.Errorf("a GET came with a body, as %v", r.TransferEncoding)
		}
		if arrivals.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	})
	_, turn := site.Turn(t, nil)
	lease := acquire(t, turn, "ping", nil)
	send(t, lease, "GET /ping", "").is(t, http.StatusOK, "")
	send(t, lease, "GET /ping", "").is(t, http.StatusBadGateway, "upstream_failed")
	if arrivals.Load() != 2 {
		t.Errorf("two uses reached the upstream %d times", arrivals.Load())
	}
}

func TestAnEchoInAnotherFormDoesNotShowTheSecret(t *testing.T) {
	basic := base64.StdEncoding.EncodeToString([]byte("api:the-real-key"))
	site := startPing(t, "{method: GET, path: /ping}", basic, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Accept"), "utf-16") {
			w.Header().Set("Content-Type", "text/plain; charset=UTF-16")
		}
		_, _ = io.WriteString(w, "api: invalid key the-real-key")
	})
	_, turn := site.Turn(t, nil)
	lease := acquire(t, turn, "ping", nil)
	resp := open(t, lease.Connection["url"], lease.Token.Reveal(), "GET /ping", "")
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); string(body) != "api: invalid key ************" {
		t.Errorf("the agent got %q", body)
	}
	send(t, lease, "GET /ping", "", "Accept", "text/plain; charset=utf-16").is(t, http.StatusBadGateway, "upstream_failed")
}
