package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
)

// introspectionSecret is what the mail service logs in to the replica with.
const introspectionSecret = "introspection-secret-of-mail" //nolint:gosec // For tests.

// replica is a running issuer with the shipped config, in a cluster that has the guide's objects.
type replica struct {
	*cluster
	process             *testenv.Process
	address, configPath string
	user                secret.Value
}

// workload is the holder of one service account token, with a session and a turn that it opened.
type workload struct {
	open    func() (*client.Session, error)
	session *client.Session
	turn    *client.Turn
}

var readThread = client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}

// startWorkload takes the arguments of "kubectl create token".
func (r replica) startWorkload(t *testing.T, args string) (w workload) {
	t.Helper()
	token := secret.New(run(t, r.shell("kubectl -n agents create token --audience issuer --duration 10m "+args)) + "\n")
	issuer, err := client.New(client.Config{URL: r.address})
	expect.OK(t, err)
	w.open = func() (*client.Session, error) {
		return issuer.OpenSession(t.Context(), client.SessionOptions{PrincipalToken: r.user, AgentToken: token, Task: "Read mail"})
	}
	w.session, err = w.open()
	expect.OK(t, err)
	if left := time.Until(w.session.ExpiresAt); left > 10*time.Minute || left < 5*time.Minute {
		t.Errorf("a token for 10 minutes opened a session for %v", left)
	}
	w.turn, err = w.session.OpenTurn(t.Context(), client.TurnOptions{})
	expect.OK(t, err)
	return w
}

// works reports whether the mail service would honour the lease.
func (r replica) works(t *testing.T, lease *client.Lease) bool {
	t.Helper()
	req, err := http.NewRequest(http.MethodPost, r.address+"/oauth/introspect", strings.NewReader("token="+lease.Token.Reveal()))
	expect.OK(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.SetBasicAuth("mail", introspectionSecret)
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	defer resp.Body.Close()
	var reply struct{ Active *bool }
	expect.OK(t, json.NewDecoder(resp.Body).Decode(&reply))
	if reply.Active == nil {
		t.Fatalf("introspection answered %s", resp.Status)
	}
	return *reply.Active
}

func refusedAs(reason string, err error) error {
	if client.Reason(err) != reason {
		return fmt.Errorf("want %s, and got: %w", reason, err)
	}
	return nil
}

func (r replica) testDeletedPods(t *testing.T) {
	sh := func(script string) string { t.Helper(); return run(t, r.shell(script)) }
	for _, pod := range []string{"doomed", "sibling"} {
		sh("kubectl -n agents run " + pod + ` --image=none --overrides='{"spec": {"serviceAccountName": "mailbot"}}'`)
	}
	sh("kubectl -n agents create serviceaccount retired; kubectl -n agents create serviceaccount replaced")
	const ofPod = "mailbot --bound-object-kind Pod --bound-object-name "
	doomed, sibling := r.startWorkload(t, ofPod+"doomed"), r.startWorkload(t, ofPod+"sibling")
	gone := []workload{doomed, r.startWorkload(t, "retired"), r.startWorkload(t, "replaced")}
	dies, err := doomed.turn.Acquire(t.Context(), readThread)
	expect.OK(t, err)
	lives, err := sibling.turn.Acquire(t.Context(), readThread)
	expect.OK(t, err)

	// While the cluster will not answer, no session opens and none ends.
	sh("kubectl delete clusterrolebinding issuer-token-review")
	testenv.Eventually(t, "a failed pass of reviews", func() error {
		if !strings.Contains(r.process.Output(), "cannot review the tokens of provider k8s") {
			return errors.New("the log has none")
		}
		return nil
	})
	if out, _ := r.shell("issuer check -c " + r.configPath).CombinedOutput(); !strings.Contains(string(out), "may create tokenreviews") {
		t.Errorf("check does not name the missing role:\n%s", out)
	}
	_, err = sibling.open()
	expect.OK(t, refusedAs("provider_unavailable", err))
	if !r.works(t, dies) || !r.works(t, lives) {
		t.Fatal("the outage ended a session")
	}
	sh("kubectl apply -k deploy/kubernetes")

	sh("kubectl -n agents delete pod/doomed serviceaccount/retired serviceaccount/replaced; kubectl -n agents create serviceaccount replaced")
	for _, w := range gone {
		// The API server remembers a yes for 10 s.
		testenv.Eventually(t, "the session's end", func() error {
			time.Sleep(200 * time.Millisecond)
			_, err := w.turn.Actions(t.Context())
			if err := refusedAs("session_ended", err); err != nil {
				return err
			}
			expect.Error(t, err, "agent_token_refused")
			return nil
		})
		_, err = w.open()
		expect.OK(t, refusedAs("invalid_token", err))
		expect.Error(t, err, "deleted")
	}
	if r.works(t, dies) || !r.works(t, lives) {
		t.Error("only the sibling's credential should work")
	}
	_, err = sibling.open()
	expect.OK(t, err)
}
