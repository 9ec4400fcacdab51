package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestMCPIsGuardedLikeTheRest(t *testing.T) {
	t.Parallel()
	a := apitest.Start(t, servertest.Options{YAML: servertest.Mail + "limits: {requests_per_second: 5}\n"})
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	ping := func() apitest.Reply {
		return a.Do(turn, http.MethodPost, "/mcp", `{"jsonrpc":"2.0","id":1,"method":"ping"}`, http.Header{"Accept": {"*/*"}})
	}
	reply := ping().Want(http.StatusOK)
	for sent := 0; reply.Status == http.StatusOK && sent < 1000; sent++ {
		reply = ping()
	}
	reply.Refused(http.StatusTooManyRequests, "rate_limited", "5 requests a second")
}
