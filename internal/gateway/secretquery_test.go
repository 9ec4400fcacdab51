package gateway_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// A server that merges the body with the query would act for whichever account's key the agent put there.
func TestTheAgentCannotBringAKeyOfItsOwn(t *testing.T) {
	u := startOpenUpstream(t, func(http.ResponseWriter, *http.Request) {})
	freeing := func(part string) servertest.Options {
		return options(u.URL, strings.Replace(inbox, "}]", ", secret_query: api_key}]", 1)+
			"actions: [{name: post, backend: inbox, grant: {method: POST, path: /a, free: ["+part+"]}}]\n")
	}
	for _, part := range []string{"body.api_key", "form.apiKey", "file.api_key", "query.api_key.x"} {
		t.Run(part, func(t *testing.T) {
			_, err := servertest.New(t, freeing(part)).Load()
			expect.Error(t, err, "carries the backend's secret")
		})
	}
	_, turn := servertest.Start(t, freeing("body")).Turn(t, nil)
	lease := acquire(t, turn, "post", nil)
	send(t, lease, "POST /a", `{"API_KEY":"mine"}`).is(t, 403, "outside_grant")
	send(t, lease, "POST /a", `{"note":{"api_key":"text"}}`).is(t, 200, "")
}
