package gateway_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/tokens"
)

func TestTheLongestTextReachesTheUpstream(t *testing.T) {
	w := start(t, inbox+`actions: [{name: say, backend: inbox, args: [{name: a, type: text}], grant: {method: POST, path: /, body: {a: "{a}"}}}]`+"\n", nil)
	key, err := tokens.NewKey()
	expect.OK(t, err)
	tool, err := client.New(client.Config{URL: w.URL, Key: key})
	expect.OK(t, err)
	text := strings.Repeat("<p>\"é\"\n", 2<<10)
	call := client.Call{Action: "say", Args: client.Args{"a": text}}
	send(t, acquire(t, w.turn, call.Action, call.Args), "POST /", `{"a":`+strconv.Quote(text)+`}`).is(t, 200, "")
	actionToken, err := w.turn.ActionToken(t.Context(), call, key.Thumbprint())
	expect.OK(t, err)
	lease, err := tool.Redeem(t.Context(), actionToken)
	expect.OK(t, err)
	send(t, lease, "POST /", `{"a":"other"}`).is(t, 403, "outside_grant")
	send(t, lease, "POST /", `{"a":`+strconv.Quote(text)+`}`).is(t, 200, "")
}
