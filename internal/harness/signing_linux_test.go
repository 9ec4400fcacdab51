package harness_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// apiScript is a tool that knows only the two variables. It takes a path, and more of curl's flags.
const apiScript = `path=$1; shift
echo "$ISSUER_ACCESS_TOKEN" >secret; echo "$ISSUER_SERVICE_URL" >url
exec curl -sS -H "Authorization: Bearer $ISSUER_ACCESS_TOKEN" "$@" "$ISSUER_SERVICE_URL$path"`

// apiUser has the tool api in the working folder, which is on PATH.
func apiUser(t *testing.T, site clienttest.Site) *user {
	u := newUser(t, site.Site)
	u.env[0] = strings.Replace(u.env[0], "=", "="+u.work+"/bin:", 1)
	u.sh(0, "mkdir bin; cat >bin/api <<'END'\n#!/bin/sh\n"+apiScript+"\nEND\nchmod +x bin/api")
	return u
}

func TestExecSignsForAGatewayWithDPoP(t *testing.T) {
	t.Parallel()
	site := clienttest.Start(t)
	u, _ := apiUser(t, site).withTurn(nil)
	const read = "issuer exec --action api.read -- "
	u.sh(0, execPage.Example(t, "api.read"), `"id":"small"`)
	u.sh(0, read+"api '/v1/models/%C3%A9%20x?to=1'", "model é x")
	u.sh(notConnected, `curl -sS -H "Authorization: Bearer $(cat secret)" $(cat url)/v1/models`)
	u.sh(0, `issuer exec --action api.write -- api '/v1/redirect/307?to=../echo' -L -H Content-Type:application/json -d '{"a":1}'`, `{"a":1}`)
	u.sh(0, read+"api /v1/echo -d '{}'", "outside_grant")
	u.sh(0, read+"api '/v1/models?to=a;b'", "outside_grant")

	// Links lead through the proxy, and nothing else does.
	u.sh(0, read+"api /v1/redirect/302 -L", "model small")
	if out := u.sh(0, read+"api /v1/models -i"); !strings.Contains(out, "Link: <"+u.read("url")+"/v1/models/small>") {
		t.Errorf("the link does not lead to the proxy:\n%s", out)
	}
	u.sh(0, read+"api '/v1/redirect/302?to="+site.Bystander+"' -i", "302 Found", "Location: "+site.Bystander)
	u.sh(0, read+"api /../../healthz", "only for addresses below")
	u.sh(0, read+"api /../../healthz --path-as-is", "is outside")
	u.sh(0, read+"api /v1/models/a --request-target "+site.Bystander+"/gateway/api/v1/models/a", "model a")

	// While a command streams, a process that lacks its secret is refused, and the secret is nothing to the gateway.
	j := u.start(read + "api /v1/events --no-buffer")
	if line := j.line(); line != "first" {
		t.Fatalf("the stream began with %q", line)
	}
	u.sh(0, `curl -sSi $(cat url)/v1/models/a`, "401 Unauthorized")
	u.sh(0, `curl -sSi -H "Authorization: Bearer $(cat secret)A" $(cat url)/v1/models/a`, "401 Unauthorized")
	u.sh(0, `curl -sS -H "Authorization: Bearer $(cat secret)" $(cat url)/v1/models/a`, "model a")
	u.sh(0, `curl -sS -H "Authorization: Bearer $(cat secret)" $ISSUER_URL/gateway/api/v1/models/a`, "invalid_token")
	// A revocation cuts the stream, and curl can tell.
	site.Admin(t, "POST", "/v1/admin/revocations", map[string]any{"all": true, "reason": "a test"}, nil)
	const partialFile = 18
	if status := j.end(); status != partialFile {
		t.Errorf("curl ended with %d", status)
	}

	u, _ = u.withTurn(nil)
	u.sh(0, "issuer exec --action api.write --action api.read --fd 3 -- "+
		`sh -c 'curl -sS -H "Authorization: Bearer $(cat <&3)" $ISSUER_FD3_SERVICE_URL/v1/models/a; api /v1/models/b'`, "model a", "outside_grant")
	u.sh(0, "http_proxy="+site.Bystander+" NO_PROXY=example.com "+read+`sh -c 'api /v1/models/a; echo " $no_proxy"'`, "model a example.com,127.0.0.1\n")
	u.sh(0, "http_proxy="+site.Bystander+` issuer exec --action api.browse -- sh -c 'echo "[$no_proxy] $ISSUER_SERVICE_URL"'`, "[] "+site.URL)
	if count := u.sh(0, "curl -sS "+site.Bystander+"/count"); count != "0" {
		t.Errorf("%s requests went elsewhere", count)
	}
}

func TestExecCannotSignForABearer(t *testing.T) {
	t.Parallel()
	site := clienttest.Start(t)
	bearer, err := client.New(client.Config{URL: site.URL, Bearer: true})
	expect.OK(t, err)
	session, err := bearer.OpenSession(t.Context(), client.SessionOptions{
		PrincipalToken: site.Token(t, "corp:alice"), AgentToken: site.Token(t, "open:cron"), Task: "a test",
	})
	expect.OK(t, err)
	turn, err := session.OpenTurn(t.Context(), client.TurnOptions{})
	expect.OK(t, err)
	u := apiUser(t, site)
	expect.OK(t, os.WriteFile(u.home+"/turn", []byte(turn.Token.Reveal()), 0o600))
	u.env = append(u.env, "ISSUER_URL="+site.URL, "ISSUER_TURN_TOKEN_FILE="+u.home+"/turn")
	u.sh(harness.StatusFailed, "issuer exec --action api.read -- api /v1/models/a", "api.read: ", "take the lease with a key")
	u.sh(0, "issuer exec --action api.browse -- api /v1/models/a", "model a")
}

func TestRunSignsForItsTools(t *testing.T) {
	t.Parallel()
	site := clienttest.Start(t)
	u := apiUser(t, site)
	const again = `; curl -sS -H "Authorization: Bearer $(cat secret)" $(cat url)/v1/models/b`
	for lease, afterwards := range map[string]string{"command": "send the ISSUER_ACCESS_TOKEN", "turn": "model b"} {
		site.Write(t, "tools.yaml", "tools:\n  api: {action: api.read, lease: "+lease+"}\n")
		u.sh(0, "$RUN sh -c 'api /v1/redirect/302 -L"+again+"'", "model small", afterwards)
		u.sh(notConnected, "true"+again)
		u.sh(0, "$RUN api /v1/echo -d '{}'", "outside_grant")
		u.sh(0, "http_proxy="+site.Bystander+" $RUN api /v1/models/a", "model a")
	}
	u.sh(0, "$RUN sh -c 'issuer exec --action api.read -- api /v1/models/a"+again+"'", "model a", "send the ISSUER_ACCESS_TOKEN")
}

func TestSigningUnderAllowHost(t *testing.T) {
	t.Parallel()
	if err := confine.CheckIsolation(); err != nil {
		testenv.Skip(t, "needs user namespaces: %v", err)
	}
	site := clienttest.Start(t)
	site.Write(t, "tools.yaml", "tools:\n  api: {action: api.read, lease: command}\n")
	u := apiUser(t, site)
	direct, _ := u.withTurn(nil)
	// The allowed host is never asked for. The gateway's own port stays closed.
	const limit = " --allow-host api.example.com "
	script := "sh -c 'api /v1/redirect/302 -L; curl -sS " + site.URL + "/healthz'"
	for _, c := range []struct {
		*user
		command []string
	}{
		{direct, []string{"issuer exec --action api.read", limit, "--"}},
		{u, []string{"$RUN", limit}},
		{u, []string{"$RUN", limit, "issuer exec --action api.read --"}},
	} {
		c.sh(notConnected, strings.Join(slices.Concat(c.command, []string{script}), " "), "model small")
	}
}
