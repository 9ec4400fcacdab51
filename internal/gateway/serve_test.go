package gateway_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestALeaseReadsOneThreadUntilItIsReleased(t *testing.T) {
	w := start(t, inbox+readThread, nil)
	lease, sibling := w.thread(t, "42"), w.thread(t, "43")
	if got := send(t, lease, "GET /threads/42", "").is(t, 200, ""); got.body != "ok" {
		t.Errorf("got %q", got.body)
	}
	send(t, lease, "GET /threads/43", "").is(t, 403, "outside_grant")
	send(t, lease, "POST /threads/42", `{"private":"words"}`).is(t, 403, "outside_grant")
	send(t, lease, "GET /"+lease.Token.Reveal(), "").is(t, 403, "outside_grant")
	must(t, lease.Release(t.Context()))
	send(t, lease, "GET /threads/42", "").is(t, 401, "invalid_token")
	send(t, sibling, "GET /threads/43", "").is(t, 200, "")
	sendTo(t, lease.Connection["url"], mailSecret, "GET /threads/42", "").is(t, 401, "invalid_token")
	if got := w.upstream.take(); len(got) != 2 {
		t.Errorf("the upstream got %v", got)
	}

	var got []string
	records := w.audit(t)
	for _, r := range slices.Backward(records) {
		if request, _, _ := strings.Cut(r.Detail, ":"); r.Lease == lease.ID && request != "" && r.Principal == "corp:alice" {
			got = append(got, fmt.Sprint(r.Event, " ", request, " ", r.Reason))
		}
	}
	want := []string{
		"lease.used GET /threads/42 ", "denied GET /threads/43 outside_grant", "denied POST /threads/42 outside_grant",
		"denied GET /[redacted] outside_grant", "denied GET /threads/42 invalid_token",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the audit log has %q", got)
	}
	for _, hidden := range []string{mailSecret, lease.Token.Reveal(), "private", "words"} {
		if strings.Contains(fmt.Sprint(records)+w.Log(), hidden) {
			t.Errorf("a log holds %q", hidden)
		}
	}
}
