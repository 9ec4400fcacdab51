package gateway_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestAnSDKMaySendItsTokenWhereItsAPITakesTheKey(t *testing.T) {
	u := startOpenUpstream(t, func(http.ResponseWriter, *http.Request) {})
	for setting, place := range map[string]string{"secret_scheme: (none)": "Authorization", "secret_header: x-api-key": "X-Api-Key", "secret_query: key": "?key="} { //nolint:gosec // Names of keys.
		w := &world{Site: servertest.Start(t, options(u.URL, strings.Replace(inbox, "}]", ", "+setting+"}]", 1)+readThread))}
		_, w.turn = w.Turn(t, nil)
		lease := w.thread(t, "1")
		get := func(token string) answer {
			if place[0] == '?' {
				return send(t, lease, "GET /threads/1"+place+token, "", "Authorization", "")
			}
			return send(t, lease, "GET /threads/1", "", "Authorization", "", place, token)
		}
		get(lease.Token.Reveal()).is(t, 200, "")
		get("gw_WRONG").is(t, 401, "invalid_token")
		if seen := fmt.Sprint(u.take(), w.audit(t), w.Log()); strings.Contains(seen, lease.Token.Reveal()) {
			t.Errorf("the token is in %s", seen)
		}
	}
}

func TestAnSDKMaySendItsTokenAsAUserOrAPassword(t *testing.T) {
	u := startOpenUpstream(t, func(http.ResponseWriter, *http.Request) {})
	for setting, status := range map[string]int{", secret_scheme: Basic": 200, "": 401} {
		w := &world{Site: servertest.Start(t, options(u.URL, strings.Replace(inbox, "}]", setting+"}]", 1)+readThread))}
		_, w.turn = w.Turn(t, nil)
		lease := w.thread(t, "1")
		token := lease.Token.Reveal()
		for pair, want := range map[string]int{"me:" + token: status, token + ":": status, "me:gw_WRONG": 401} {
			if got := send(t, lease, "GET /threads/1", "", "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(pair))); got.status != want {
				t.Errorf("with %q, %.6s got %d", setting, pair, got.status)
			}
		}
	}
}
