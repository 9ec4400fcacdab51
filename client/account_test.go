package client_test

import (
	"errors"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestAnAccountThatNeedsConnectingGivesItsLink(t *testing.T) {
	t.Parallel()
	site := clienttest.Start(t)
	_, turn := site.Turn(t, client.Limits{{Type: "tracker.read"}})
	link, call := site.URL+"/console/accounts/tracker?for=corp%3Aalice", client.Call{Action: "tracker.read", ID: "same"}
	for want, call := range map[string]client.Call{link: call, "": {Action: "api.read"}} {
		_, err := turn.Acquire(t.Context(), call)
		if refused, ok := errors.AsType[*client.Error](err); !ok || refused.ConnectURL != want {
			t.Errorf("%s: got %#v, want a refusal with the link %q", call.Action, err, want)
		}
	}

	accounttest.ConnectKey(t, site.Server.Accounts(), "corp:alice", "tracker", "a-key-that-was-revoked")
	lease, err := turn.Acquire(t.Context(), call)
	expect.OK(t, err)
	c, err := lease.HTTPClient()
	expect.OK(t, err)
	resp, err := c.Get(lease.Connection["url"] + "/v1/models/small")
	expect.OK(t, err)
	defer resp.Body.Close()
	if got := resp.Header.Get("Gateway-Connect-Url"); got != link {
		t.Errorf("the gateway answered %s with the link %q", resp.Status, got)
	}
}
