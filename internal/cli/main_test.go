package cli

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// TestMain puts the real program on PATH, as issuer, for every test of this package. custom-issuer is a build of it
// with one more type of backend.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"issuer":        func() { os.Exit(Run("", nil)) },
		"custom-issuer": func() { os.Exit(Run("", drivers{"folder": newFolderDriver})) },
	})
}

// TestScripts runs testdata/*.txtar. A script has a free loopback address in $ADDR
// and $URL, and usually starts with:
//
//	exec issuer init --listen $ADDR
//	exec issuer serve &
//	ready
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", Cmds: scriptCommands, RequireExplicitExec: true, RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			env.Values[testKey{}] = t
			addr := testenv.FreeAddr(t)
			env.Vars = append(env.Vars, "ADDR="+addr, "URL=http://"+addr, "AWS_EC2_METADATA_DISABLED=true", "MINIO_UPDATE=off", "CHECKPOINT_DISABLE=1",
				"GORACE=atexit_sleep_ms=0")
			return nil
		},
	})
}

// scriptCommands is what scripts may use beside testscript's own. Other files add to it in init.
var scriptCommands = map[string]func(ts *testscript.TestScript, neg bool, args []string){
	"ready": scriptReady, "status": scriptStatus, "lease": scriptLease, "alive": scriptAlive,
}

type testKey struct{}

// scriptTest returns a script's own test, for helpers that start servers.
func scriptTest(ts *testscript.TestScript) testing.TB { return ts.Value(testKey{}).(testing.TB) }

// ready waits until the issuer listens on $ADDR.
func scriptReady(ts *testscript.TestScript, _ bool, _ []string) {
	testenv.Eventually(scriptTest(ts), "the issuer listens", func() error {
		conn, err := net.Dial("tcp", ts.Getenv("ADDR"))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// status N PROGRAM ARG... is exec, for one exit status.
func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	got, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", got, args[0])
	}
}

// [!] lease NAME PRINCIPAL AGENT ACTION [ARG=TEXT]... opens a session with the local
// identities, and keeps a credential. It sets $NAME_SESSION, $NAME_LEASE, and
// $NAME_TOKEN or $NAME_USERNAME and $NAME_PASSWORD. $TASK ends the task, with Go's
// escapes. A refusal's reason goes to stderr.
func scriptLease(ts *testscript.TestScript, neg bool, args []string) {
	address, opts := localSession(ts, args[1], args[2])
	var err error
	opts.Task, err = strconv.Unquote(`"a task` + ts.Getenv("TASK") + `"`)
	ts.Check(err)
	call := client.Call{Action: args[3], Args: client.Args{}}
	for _, pair := range args[4:] {
		name, value, _ := strings.Cut(pair, "=")
		call.Args[name] = value
	}
	session, lease, err := acquire(context.Background(), client.Config{URL: address}, opts, call)
	if neg {
		if client.Reason(err) == "" {
			ts.Fatalf("want a refusal, got %v", err)
		}
		_, err = ts.Stderr().Write([]byte(client.Reason(err) + "\n"))
		ts.Check(err)
		return
	}
	ts.Check(err)
	for name, value := range map[string]string{
		"SESSION": session.ID, "LEASE": lease.ID, "TOKEN": lease.Token.Reveal(), "USERNAME": lease.Username, "PASSWORD": lease.Password.Reveal(),
	} {
		ts.Setenv(args[0]+"_"+name, value)
	}
}

// localSession returns the address of a script's issuer, and tokens from its local identities.
func localSession(ts *testscript.TestScript, principal, agent string) (address string, opts client.SessionOptions) {
	cfg, err := config.Load(ts.MkAbs("issuer.yaml"), config.Options{Drivers: server.Drivers()})
	ts.Check(err)
	sign := func(role tokens.Role, subject string) secret.Value {
		signer, err := localid.Signer(cfg, role, "")
		ts.Check(err)
		token, err := signer.Token(subject)
		ts.Check(err)
		return token
	}
	return cfg.URL, client.SessionOptions{PrincipalToken: sign(tokens.Principal, principal), AgentToken: sign(tokens.Agent, agent)}
}

func acquire(ctx context.Context, cfg client.Config, opts client.SessionOptions, call client.Call) (*client.Session, *client.Lease, error) {
	cfg.HTTPClient = oneShot
	c, err := client.New(cfg)
	if err != nil {
		return nil, nil, err
	}
	session, err := c.OpenSession(ctx, opts)
	if err != nil {
		return nil, nil, err
	}
	turn, err := session.OpenTurn(ctx, client.TurnOptions{})
	if err != nil {
		return nil, nil, err
	}
	lease, err := turn.Acquire(ctx, call)
	return session, lease, err
}

// oneShot leaves no connection open to hold a shutdown up.
var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// [!] alive NAME introspects $NAME_TOKEN as the sample mail service would.
func scriptAlive(ts *testscript.TestScript, neg bool, args []string) {
	form := url.Values{"token": {ts.Getenv(args[0] + "_TOKEN")}}
	req, err := http.NewRequest(http.MethodPost, ts.Getenv("URL")+"/oauth/introspect", strings.NewReader(form.Encode()))
	ts.Check(err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.SetBasicAuth("mail", strings.TrimSpace(ts.ReadFile("mail-secret")))
	resp, err := oneShot.Do(req)
	ts.Check(err)
	defer resp.Body.Close()
	var reply struct{ Active bool }
	ts.Check(json.NewDecoder(resp.Body).Decode(&reply))
	if resp.StatusCode != http.StatusOK || reply.Active == neg {
		ts.Fatalf("introspection answered %s, with active: %v", resp.Status, reply.Active)
	}
}
