package client_test

import (
	"context"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

var read = client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}

func TestOneTask(t *testing.T) {
	for name, store := range map[string]func(*testing.T) string{
		"sqlite":   func(*testing.T) string { return "" },
		"postgres": func(t *testing.T) string { return "store: " + testenv.StartPostgres(t).URL("postgres") + "\n" },
	} {
		t.Run(name, func(t *testing.T) {
			site := servertest.Start(t, servertest.Options{YAML: store(t) + servertest.Mail})
			session, turn := site.Turn(t, client.Limits{{Type: "thread.read"}})
			sibling, err := turn.Acquire(t.Context(), read)
			if err != nil {
				t.Fatal(err)
			}
			var used *client.Lease
			err = turn.Do(t.Context(), read, func(_ context.Context, lease *client.Lease) error {
				if used = lease; !site.Active(t, lease.Token) {
					t.Error("the token is refused during the call")
				}
				return nil
			})
			if err != nil || site.Active(t, used.Token) || !site.Active(t, sibling.Token) {
				t.Fatalf("after the call, only its own token should be dead: %v", err)
			}
			if _, err := turn.Acquire(t.Context(), client.Call{Action: "contacts.read"}); client.Reason(err) != "outside_intent" {
				t.Errorf("outside the intent: %v", err)
			}
			receipt, err := session.Complete(t.Context())
			if err != nil || len(receipt.Leases) != 2 || receipt.Leases[1].State != "ended" || site.Active(t, sibling.Token) {
				t.Errorf("Complete gave %+v, %v", receipt, err)
			}
		})
	}
}

func TestPlainHTTPNeedsLoopbackOrLeave(t *testing.T) {
	_, err := client.New(client.Config{URL: "http://issuer.example.com"})
	expect.Error(t, err, "plain HTTP", "Config.AllowPlainHTTP")
	_, err = client.New(client.Config{URL: "http://issuer.example.com", AllowPlainHTTP: true})
	expect.OK(t, err)
	_, err = client.New(client.Config{URL: "issuer.example.com", AllowPlainHTTP: true})
	expect.Error(t, err, "not a URL")
}
