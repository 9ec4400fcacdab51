package client_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/secret"
)

func TestTheQuickstartsExample(t *testing.T) {
	site := servertest.Start(t, servertest.Options{})
	ctx, session := t.Context(), site.Session(t, client.SessionOptions{})
	var used secret.Value
	readThread := func(_ context.Context, token secret.Value) error {
		if used = token; !site.Active(t, token) {
			return errors.New("refused")
		}
		return nil
	}

	turn, err := session.OpenTurn(ctx, client.TurnOptions{
		Intent: client.Limits{{Type: "thread.read", Args: client.Args{"thread": "42"}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	call := client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}
	err = turn.Do(ctx, call, func(ctx context.Context, lease *client.Lease) error {
		return readThread(ctx, lease.Token) // The token dies when this returns.
	})
	if err != nil || site.Active(t, used) {
		t.Errorf("the call gave %v, or its token lives on", err)
	}

	source, _ := os.ReadFile("quickstart_test.go")
	for line := range strings.Lines(docstest.Page("guides/quickstart.md").Examples(t, "go")[0]) {
		if !strings.Contains(string(source), line) {
			t.Errorf("this test does not run the quickstart's line %q", line)
		}
	}
}
