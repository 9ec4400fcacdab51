// Command go-client is the smallest harness: it opens a session and a turn, makes one
// tool call that is granted and one that is refused, and completes the task.
//
// Start an issuer in a folder that issuer init made, and name that folder:
//
//	go run ./examples/go-client -dir my-issuer
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"path/filepath"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

func main() {
	url := flag.String("url", "http://127.0.0.1:8400", "the issuer's address")
	dir := flag.String("dir", ".", "the folder that issuer init made")
	flag.Parse()
	if err := run(context.Background(), *url, *dir); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, dir string) (err error) {
	alice, aliceErr := localToken(dir, "principal", "alice")
	mailbot, mailbotErr := localToken(dir, "agent", "mailbot")
	issuer, err := client.New(client.Config{URL: url})
	if err := errors.Join(aliceErr, mailbotErr, err); err != nil {
		return err
	}

	session, err := issuer.OpenSession(ctx, client.SessionOptions{PrincipalToken: alice, AgentToken: mailbot, Task: "Summarise thread 42"})
	if err != nil {
		return err
	}
	defer func() {
		_, failed := session.Complete(ctx)
		err = errors.Join(err, failed)
	}()

	// The intent comes from what the user said, before the model reads anything.
	turn, err := session.OpenTurn(ctx, client.TurnOptions{Intent: client.Limits{{Type: "thread.read", Args: client.Args{"thread": "42"}}}})
	if err != nil {
		return err
	}

	// The calls are the model's, and a refusal is a sentence to hand back to it.
	for _, call := range []client.Call{
		{Action: "thread.read", Args: client.Args{"thread": "42"}},
		{Action: "thread.forward", Args: client.Args{"thread": "42", "to": "eve@evil.example"}},
	} {
		err := turn.Do(ctx, call, func(_ context.Context, lease *client.Lease) error {
			// A real tool sends lease.Token.Reveal() as a Bearer token. It dies when this function returns.
			fmt.Printf("granted %s: a token for %s\n", call, lease.Connection["url"])
			return nil
		})
		if client.Reason(err) != "" {
			fmt.Printf("refused (%s): %v\n", client.Reason(err), err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// localToken stands in for the JWT of a login or of a workload identity.
func localToken(dir, role, subject string) (secret.Value, error) {
	key, err := tokens.LoadKey(filepath.Join(dir, "identities", role+".pem"))
	if err != nil {
		return secret.Value{}, fmt.Errorf("%w; name the folder that issuer init made with -dir", err)
	}
	return client.Signer{Key: key, Issuer: "urn:jit-issuer:local:" + role, Audience: "issuer"}.Token(subject)
}
