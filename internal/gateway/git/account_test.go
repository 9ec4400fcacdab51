package git_test

import (
	"errors"
	"strings"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func aPersonsOwnAccount(r *repo) {
	accounts, call := r.Server.Accounts(), client.Call{Action: "own", Args: client.Args{"repo": r.name}}
	link := accounts.ConnectURL("corp:alice", "own")
	_, err := r.turn.Acquire(r.t.Context(), call)
	if refused, ok := errors.AsType[*client.Error](err); !ok || refused.ConnectURL != link {
		r.t.Fatalf("before she has connected, alice got %v", err)
	}
	accounttest.ConnectKey(r.t, accounts, "corp:alice", "own", r.forge.Token)
	lease := r.lease("own")
	r.with(lease, 0, "git fetch; commit b; git push origin HEAD:agent/a")
	if !strings.Contains(r.refs(), r.id("HEAD")+"\trefs/heads/agent/a") {
		r.t.Error("the push did not reach the forge")
	}

	// Gitea knows no such token, and alice's does not stand in for it.
	accounttest.ConnectKey(r.t, accounts, "corp:bob", "own", strings.Repeat("0b", 20))
	turn, err := r.Session(r.t, client.SessionOptions{PrincipalToken: r.Token(r.t, "corp:bob")}).OpenTurn(r.t.Context(), client.TurnOptions{})
	expect.OK(r.t, err)
	bobs, err := turn.Acquire(r.t.Context(), call)
	expect.OK(r.t, err)
	for _, script := range []string{"git fetch", "git push origin HEAD:agent/b"} {
		r.with(bobs, 128, script, "remote: ", " "+accounts.ConnectURL("corp:bob", "own")+" ")
	}
	r.with(lease, 0, "git fetch")
}
