package main

import (
	"context"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/localid"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

func init() { scriptCommands["waiting"] = scriptWaiting }

// waiting NAME leaves a call waiting, whose text hides things, and sets $NAME to its approval's id.
func scriptWaiting(ts *testscript.TestScript, _ bool, args []string) {
	cfg, err := config.Load(ts.MkAbs("issuer.yaml"), config.Options{Drivers: server.Drivers()})
	ts.Check(err)
	sign := func(role tokens.Role, subject string) secret.Value {
		signer, err := localid.Signer(cfg, role, "")
		ts.Check(err)
		token, err := signer.Token(subject)
		ts.Check(err)
		return token
	}
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	c, err := client.New(client.Config{URL: cfg.URL, HTTPClient: oneShot, OnApproval: func(_ client.Call, id string) {
		ts.Setenv(args[0], id)
		leave()
	}})
	ts.Check(err)
	session, err := c.OpenSession(ctx, client.SessionOptions{
		PrincipalToken: sign(tokens.Principal, "alice"), AgentToken: sign(tokens.Agent, "mailbot"), Task: "tidy\u202e\n  seen  nothing", Seen: []string{"untrusted"},
	})
	ts.Check(err)
	turn, err := session.OpenTurn(ctx, client.TurnOptions{})
	ts.Check(err)
	if _, err := turn.Acquire(ctx, client.Call{Action: "thread.forward", Args: client.Args{"thread": "42", "to": "bob\u200b@example.com"}}); ctx.Err() == nil {
		ts.Fatalf("the call did not wait: %v", err)
	}
}
