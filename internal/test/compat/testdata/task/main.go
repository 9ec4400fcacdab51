// Command task does a whole task with the Go client of the first release. It runs in a folder that issuer init made,
// and takes the issuer's URL.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

func main() {
	ctx := context.Background()
	issuer := must(client.New(client.Config{URL: os.Args[1]}))
	session := must(issuer.OpenSession(ctx, client.SessionOptions{
		PrincipalToken: identity("principal", "alice"), AgentToken: identity("agent", "mailbot"), Task: "Read thread 42",
	}))
	turn := must(session.OpenTurn(ctx, client.TurnOptions{Intent: client.Limits{{Type: "thread.read"}}}))
	for _, action := range must(turn.Actions(ctx)) {
		fmt.Println("offered:", action.Name)
	}
	read := client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}
	lease := must(turn.Acquire(ctx, read))
	sibling := must(issuer.Redeem(ctx, must(turn.ActionToken(ctx, read, issuer.Thumbprint()))))
	fmt.Println("granted:", state(lease), state(sibling))

	_, err := turn.Acquire(ctx, client.Call{Action: "contacts.read"})
	fmt.Println("refused:", client.Reason(err))

	if err := lease.Release(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("released:", state(lease), state(sibling))

	must(session.Complete(ctx))
	fmt.Println("completed:", state(lease), state(sibling))
	fmt.Println("session:", must(session.Status(ctx)).State)
}

func identity(role, subject string) secret.Value {
	key := must(tokens.LoadKey("identities/" + role + ".pem"))
	return must(client.Signer{Key: key, Issuer: "urn:jit-issuer:local:" + role, Audience: "issuer"}.Token(subject))
}

// state asks the issuer about a lease's token, as the mail service would.
func state(lease *client.Lease) string {
	introspect := must(url.Parse(os.Args[1] + "/oauth/introspect"))
	introspect.User = url.UserPassword("mail", strings.TrimSpace(string(must(os.ReadFile("mail-secret")))))
	reply := must(http.PostForm(introspect.String(), url.Values{"token": {lease.Token.Reveal()}}))
	defer reply.Body.Close()
	var token struct{ Active bool }
	if err := json.NewDecoder(reply.Body).Decode(&token); err != nil || reply.StatusCode != http.StatusOK {
		log.Fatal("introspection: ", reply.Status, err)
	}
	if token.Active {
		return "alive"
	}
	return "dead"
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
