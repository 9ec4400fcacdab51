package deploy

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/secret"
)

func handleMessage(ctx context.Context, issuer *client.Client, tokenFile string, user secret.Value,
	loopKey string, askLoop func(turnToken secret.Value) error) (err error) {
	agent, err := os.ReadFile(filepath.Clean(tokenFile)) // Each time: the kubelet replaces it.
	if err != nil {
		return err
	}
	session, err := issuer.OpenSession(ctx, client.SessionOptions{
		PrincipalToken: user, AgentToken: secret.New(string(bytes.TrimSpace(agent))), Task: "Summarise thread 42",
	})
	if err != nil {
		return err
	}
	defer func() {
		_, ending := session.Complete(ctx)
		err = errors.Join(err, ending)
	}()
	turn, err := session.OpenTurn(ctx, client.TurnOptions{Holder: loopKey, Intent: client.Limits{{Type: "thread.read"}}})
	if err != nil {
		return err
	}
	return askLoop(turn.Token)
}

func runLoop(ctx context.Context, issuer *client.Client, turnToken secret.Value,
	readThread func(context.Context, *client.Lease) error) error {
	turn, err := issuer.ResumeTurn(turnToken)
	if err != nil {
		return err
	}
	return turn.Do(ctx, client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}, readThread)
}
