package broker

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const typedAction = `  - name: typed
    backend: mail
    args: [{name: id, type: string}, {name: n, type: int}, {name: all, type: bool}, {name: tags, type: string, list: true}]
  - {name: tagged, backend: mail, args: [{name: tags, type: string, list: true}]}
`

var (
	contacts = toolmap.Entry{Choice: toolmap.Choice{Action: "contacts.read"}}
	book     = Use{Tool: "book", Command: []string{"book"}}
)

func liveTurn(b *Broker) *turn {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.turn
}

func start(t *testing.T, scope client.Limits) (*servertest.Site, *Broker, Client) {
	t.Helper()
	site := servertest.Start(t, servertest.Options{YAML: servertest.Mail + typedAction})
	b := &Broker{Tools: toolmap.Map{"book": contacts}}
	c := Client{Dir: t.TempDir()}
	stop, err := b.Start(t.Context(), site.Session(t, client.SessionOptions{Scope: scope}), c.Dir)
	expect.OK(t, err)
	t.Cleanup(stop)
	return site, b, c
}

func TestFetchesShareALease(t *testing.T) {
	site, b, c := start(t, client.Limits{{Type: "contacts.read", MaxCalls: new(3)}})
	fetch := func() *client.Lease {
		lease, err := c.ToolLease(t.Context(), book)
		if err != nil {
			t.Error(err)
			return &client.Lease{}
		}
		return lease.Lease
	}
	age := func() {
		for _, s := range liveTurn(b).shared.Range {
			s.(*sharedLease).mu.Lock()
			s.(*sharedLease).staleAt = time.Time{}
			s.(*sharedLease).mu.Unlock()
		}
	}
	leases := make([]*client.Lease, 8)
	var all sync.WaitGroup
	for i := range leases {
		all.Go(func() { leases[i] = fetch() })
	}
	all.Wait()
	for _, lease := range leases {
		if lease.ID != leases[0].ID || !site.Active(t, lease.Token) {
			t.Fatalf("got %s beside %s", lease.ID, leases[0].ID)
		}
	}
	site.Admin(t, "POST", "/v1/admin/revocations", map[string]string{"lease": leases[0].ID, "reason": "a test"}, nil)
	second := fetch()
	age()
	third := fetch()
	if second.ID == leases[0].ID || third.ID == second.ID || !site.Active(t, third.Token) {
		t.Errorf("after an end came %s, and near the next %s", second.ID, third.ID)
	}
	if age(); fetch().ID != third.ID {
		t.Error("with the budget spent, the last lease was not kept")
	}
}

func TestArgumentsAreTypedByTheSchema(t *testing.T) {
	site, b, c := start(t, nil)
	type args = map[string][]string
	for _, call := range []Call{
		{Action: "typed", Args: args{"id": {"007"}, "n": {"7"}, "all": {"true"}, "tags": {"1", "b"}}},
		{Action: "tagged", Args: args{"tags": {"one"}}},
	} {
		lease, release, err := c.Acquire(t.Context(), call)
		expect.OK(t, err)
		alive := site.Active(t, lease.Token)
		caveat, err := release()
		if expect.OK(t, err); !alive || caveat != "" || site.Active(t, lease.Token) {
			t.Errorf("%s did not live just until its release", call.Action)
		}
	}
	status, err := b.session.Status(t.Context())
	expect.OK(t, err)
	if got := status.Leases[0].Args.String() + status.Leases[1].Args.String(); !strings.Contains(got, `all=true id="007" n=7 tags=["1","b"]`) {
		t.Errorf("asked for %s", got)
	}
	_, _, err = c.Acquire(t.Context(), Call{Action: "typed", Args: args{"id": {"a"}, "n": {"seven"}, "all": {"true"}, "tags": {"a"}}})
	if err == nil || !strings.Contains(err.Error(), "whole number") {
		t.Errorf("got %v", err)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	_, _, c := start(t, nil)
	_, err := c.ToolLease(t.Context(), Use{Tool: "book", Command: book.Command, Repo: strings.Repeat("x", maxRequestBytes/2)})
	expect.OK(t, err)
	if _, err := c.ToolLease(t.Context(), Use{Tool: "other", Command: []string{"other"}}); err == nil || !strings.Contains(err.Error(), "no entry") {
		t.Errorf("an unknown tool: %v", err)
	}
	if _, err := c.ToolLease(t.Context(), Use{Tool: "book", Command: book.Command, Repo: strings.Repeat("x", maxRequestBytes)}); err == nil {
		t.Error("a huge request was answered")
	}
	expect.OK(t, os.WriteFile(filepath.Join(c.Dir, passwordName), []byte("wrong"), 0o600))
	if _, err := c.ToolLease(t.Context(), book); err == nil || !strings.Contains(err.Error(), "password") {
		t.Errorf("a wrong password: %v", err)
	}
	if _, err := (Client{Dir: t.TempDir()}).ToolLease(t.Context(), book); !errors.Is(err, client.ErrUnreachable) {
		t.Errorf("no broker: %v", err)
	}
}

func TestACallerHearsOnlyOfItsOwnApproval(t *testing.T) {
	site, b, dir := servertest.Start(t, servertest.Options{Policy: "@approval\n" + servertest.PermitAll}), &Broker{}, t.TempDir()
	issuer, err := client.New(client.Config{URL: site.URL, OnApproval: b.OnApproval})
	expect.OK(t, err)
	session, err := issuer.ResumeSession(site.Session(t, client.SessionOptions{Holder: issuer.Thumbprint()}).Token)
	expect.OK(t, err)
	stop, err := b.Start(t.Context(), session, dir)
	expect.OK(t, err)
	defer stop()

	// hold starts a call. Its channel gives each approval that it hears of, and closes when it is answered.
	hold := func(thread string) <-chan string {
		heard := make(chan string, 2)
		go func() {
			defer close(heard)
			c := Client{Dir: dir, OnApproval: func(_, id string) { heard <- id }}
			if _, release, err := c.Acquire(t.Context(), Call{Action: "thread.read", Args: map[string][]string{"thread": {thread}}}); err == nil {
				_, _ = release()
			}
		}()
		return heard
	}
	first := hold("a")
	own := <-first
	if other := <-hold("b"); own == "" || other == "" || other == own {
		t.Fatalf("the approvals are %q and %q", own, other)
	}
	site.Admin(t, "POST", "/v1/admin/approvals/"+own, map[string]string{"decision": "approve"}, nil)
	for id := range first {
		t.Errorf("the first call also heard of %s", id)
	}
}

func TestAReplyOfAnEarlierRelease(t *testing.T) {
	var r reply
	expect.OK(t, json.Unmarshal([]byte(`{"Lease":{"ID":"l1","BackendType":"vault","Username":"u","Password":"p","Token":""}}`), &r))
	lease, err := r.lease(), r.err()
	expect.OK(t, err)
	if got := lease.Credential; len(got) != 2 || got["username"].Reveal() != "u" || got["password"].Reveal() != "p" {
		t.Errorf("the credential has %v", got)
	}
}

func TestABackgroundCommandsExitEndsNoLaterWork(t *testing.T) {
	site, b, c := start(t, nil)
	for name, prompted := range map[string]bool{"the next answer's": true, "the person's own": false} {
		_, release, err := c.Acquire(t.Context(), Call{Action: "contacts.read"})
		expect.OK(t, err)
		expect.OK(t, c.Stop(t.Context()))
		if prompted {
			expect.OK(t, c.Prompt(t.Context(), "next"))
		}
		turn := liveTurn(b)
		shared, err := c.ToolLease(t.Context(), book)
		expect.OK(t, err)
		_, err = release()
		expect.OK(t, err)
		testenv.Eventually(t, "the command to leave its turn", func() error {
			b.mu.Lock()
			defer b.mu.Unlock()
			if turn.busy > 0 {
				return errors.New("it is busy")
			}
			return nil
		})
		alive := site.Active(t, shared.Token)
		if expect.OK(t, c.Stop(t.Context())); !alive || site.Active(t, shared.Token) {
			t.Errorf("%s lease did not last just until the stop", name)
		}
	}
}
