package mcp_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestASessionThatReadsNoResultsGetsNoMore(t *testing.T) {
	a, _ := start(t, servertest.Options{})
	_, turn := bearerTurn(a)
	_, other := bearerTurn(a)
	small, large := callOf("note_read", `{"note":"7"}`), callOf("note_read", `{"note":"7","do":"flood"}`)
	leaveUnread := func() (hangUp func() error) {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, a.URL+"/mcp", strings.NewReader(large))
		expect.OK(t, err)
		r.Header = http.Header{
			"Authorization": {"Bearer " + turn.Token}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		}
		reply, err := http.DefaultClient.Do(r)
		expect.OK(t, err)
		t.Cleanup(func() { _ = reply.Body.Close() })
		return reply.Body.Close
	}
	leaveUnread()
	leaveUnread()
	post(a, turn, small).Want(http.StatusOK)
	hangUp := leaveUnread()
	mcptest.Eventually(t, "a call is refused", func() bool { return post(a, turn, small).Status != http.StatusOK })
	post(a, turn, list).Refused(http.StatusTooManyRequests, "rate_limited", "unread")
	post(a, other, small).Want(http.StatusOK)
	expect.OK(t, hangUp())
	mcptest.Eventually(t, "a call is served", func() bool { return post(a, turn, small).Status == http.StatusOK })
}
