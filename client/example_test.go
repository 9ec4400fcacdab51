package client_test

import (
	"context"
	"fmt"
	"os"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/secret"
)

func Example() {
	ctx := context.Background()
	issuer, err := client.New(client.Config{URL: os.Getenv("ISSUER_URL")})
	if err != nil {
		panic(err)
	}
	session, err := issuer.OpenSession(ctx, client.SessionOptions{
		PrincipalToken: secret.New(os.Getenv("PRINCIPAL_JWT")),
		AgentToken:     secret.New(os.Getenv("AGENT_JWT")),
		Task:           "Summarise thread 42",
	})
	if err != nil {
		panic(err)
	}
	defer session.Complete(ctx) //nolint:errcheck // If it fails, the session times out.

	turn, err := session.OpenTurn(ctx, client.TurnOptions{Intent: client.Limits{{Type: "thread.read"}}})
	if err != nil {
		panic(err)
	}
	for _, call := range []client.Call{
		{Action: "thread.read", Args: client.Args{"thread": "42"}},
		{Action: "contacts.read"},
	} {
		err := turn.Do(ctx, call, func(ctx context.Context, lease *client.Lease) error {
			fmt.Println("calling", lease.Connection["url"], "with", lease.Token) // Send lease.Token.Reveal().
			return nil
		})
		if err != nil {
			fmt.Println("tell the model:", err)
		}
	}
}

// The agent loop gives a sandbox the power to make one call, and nothing else.
func ExampleTurn_ActionToken() {
	ctx := context.Background()
	loop, err := client.New(client.Config{URL: os.Getenv("ISSUER_URL"), Bearer: true})
	if err != nil {
		panic(err)
	}
	turn, err := loop.ResumeTurn(secret.New(os.Getenv("TURN_TOKEN")))
	if err != nil {
		panic(err)
	}
	sandbox, err := client.New(client.Config{URL: os.Getenv("ISSUER_URL")})
	if err != nil {
		panic(err)
	}
	token, err := turn.ActionToken(ctx, client.Call{Action: "contacts.read"}, sandbox.Thumbprint())
	if err != nil {
		panic(err)
	}

	_, err = loop.Redeem(ctx, token)
	fmt.Println("the loop:", client.Reason(err))
	lease, err := sandbox.Redeem(ctx, token)
	if err != nil {
		panic(err)
	}
	fmt.Println("the sandbox:", lease.BackendType, "released:", lease.Release(ctx) == nil)
}
