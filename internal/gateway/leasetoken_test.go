package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestAnSDKMaySendItsTokenWhereItsAPITakesTheKey(t *testing.T) {
	u := startOpenUpstream(t, func(http.ResponseWriter, *http.Request) {})
	for setting, place := range map[string]string{`secret_scheme: ""`: "Authorization", "secret_header: x-api-key": "X-Api-Key", "secret_query: key": "?key="} { //nolint:gosec // Names of keys.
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
