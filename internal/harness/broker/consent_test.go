package broker

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// startAsking returns a broker whose tool needs the person's yes.
func startAsking(t *testing.T, ask func(context.Context, terminal.Question) (terminal.Answer, error)) (*servertest.Site, *Broker, Client) {
	site, c := servertest.Start(t, servertest.Options{}), Client{Dir: t.TempDir()}
	b := &Broker{Tools: toolmap.Map{"book": contacts}, Scope: client.Limits{{Type: "contacts.read", Ask: true}, {Type: "thread.read"}}, Ask: ask, OmitCommands: true}
	issuer, err := client.New(client.Config{URL: site.URL, OnApproval: b.OnApproval})
	expect.OK(t, err)
	session, err := issuer.ResumeSession(site.Session(t, client.SessionOptions{Holder: issuer.Thumbprint(), Scope: b.Scope}).Token)
	expect.OK(t, err)
	stop, err := b.Start(t.Context(), session, c.Dir)
	expect.OK(t, err)
	t.Cleanup(stop)
	return site, b, c
}

func TestAYesEndsWithTheAnswerThoughACommandKeepsTheTurnOpen(t *testing.T) {
	answers := make(chan terminal.Answer, 1)
	site, b, c := startAsking(t, func(_ context.Context, q terminal.Question) (terminal.Answer, error) {
		if q.Call != "contacts.read" || q.Command != "book" {
			t.Errorf("the question is %+v", q)
		}
		select {
		case answer := <-answers:
			return answer, nil
		default:
			return terminal.No, nil
		}
	})
	other, release, err := c.Acquire(t.Context(), Call{Action: "thread.read", Args: map[string][]string{"thread": {"a"}}})
	expect.OK(t, err)
	defer release() //nolint:errcheck // The test is over.
	wantRefused := func(after string) {
		t.Helper()
		if _, err := c.ToolLease(t.Context(), book); client.Reason(err) != "approval_denied" {
			t.Errorf("after %s: %v", after, err)
		}
	}
	answers <- terminal.Once
	_, err = c.ToolLease(t.Context(), book)
	expect.OK(t, err)
	wantRefused("a yes for one call")
	for name, end := range map[string]func(){
		"a stop": func() { expect.OK(t, c.Stop(t.Context())) }, "a prompt": func() { expect.OK(t, c.Prompt(t.Context(), "")) },
		"Esc": b.PersonInterrupted, "a message": b.PersonWrote,
	} {
		answers <- terminal.ForTurn
		first, err := c.ToolLease(t.Context(), book)
		expect.OK(t, err)
		second, err := c.ToolLease(t.Context(), book)
		expect.OK(t, err)
		if first.ID == second.ID || !site.Active(t, second.Token) {
			t.Error("two commands did not get a lease each")
		}
		end()
		// A key waits only briefly for the issuer. The lock is free once that has answered.
		liveTurn(b)
		wantRefused(name)
		if site.Active(t, second.Token) != (name == "a message") || !site.Active(t, other.Token) {
			t.Errorf("%s ended the wrong leases", name)
		}
		_, _ = first.Release()
		_, _ = second.Release()
	}
}

func TestAYesFromElsewhereEndsAsOneFromTheTerminal(t *testing.T) {
	var b *Broker
	var asked atomic.Int32
	_, b, c := startAsking(t, func(ctx context.Context, _ terminal.Question) (terminal.Answer, error) {
		if asked.Add(1) > 1 {
			return terminal.No, nil
		}
		session := liveTurn(b).session
		waiting, err := session.Questions(ctx, 0)
		if err == nil {
			err = session.Answer(t.Context(), waiting[0].ID, client.ForTurn)
		}
		if err != nil {
			return terminal.No, err
		}
		<-ctx.Done()
		return terminal.No, ctx.Err()
	})
	for range 2 {
		_, err := c.ToolLease(t.Context(), book)
		expect.OK(t, err)
	}
	b.PersonWrote()
	liveTurn(b)
	if _, err := c.ToolLease(t.Context(), book); client.Reason(err) != "approval_denied" {
		t.Errorf("after the person's next message: %v", err)
	}
}

func TestAQuestionGoesWithItsCommand(t *testing.T) {
	ctx, kill := context.WithCancel(t.Context())
	_, b, c := startAsking(t, func(ctx context.Context, _ terminal.Question) (terminal.Answer, error) {
		kill()
		<-ctx.Done()
		return terminal.No, ctx.Err()
	})
	_, err := c.ToolLease(ctx, book)
	expect.Error(t, err, "canceled")
	testenv.Eventually(t, "the question's withdrawal", func() error {
		questions, err := b.Session().Questions(t.Context(), 0)
		if len(questions) > 0 {
			return context.DeadlineExceeded
		}
		return err
	})
}

func TestALongCommandIsCut(t *testing.T) {
	_, _, c := start(t, nil)
	_, err := c.ToolLease(t.Context(), Use{Tool: "book", Command: []string{"book", strings.Repeat("<", maxRequestBytes), "more"}})
	expect.OK(t, err)
}

func TestACallInFlightKeepsNoYesPastEsc(t *testing.T) {
	var asked atomic.Bool
	site, b, c := startAsking(t, func(context.Context, terminal.Question) (terminal.Answer, error) {
		if asked.Swap(true) {
			return terminal.No, nil
		}
		return terminal.ForTurn, nil
	})
	leases := make(chan ToolLease, 1000)
	first, err := c.ToolLease(t.Context(), book)
	expect.OK(t, err)
	var loops sync.WaitGroup
	for range 3 {
		loops.Go(func() {
			for range 30 {
				lease, err := c.ToolLease(t.Context(), book)
				if err != nil {
					return
				}
				leases <- lease
			}
		})
	}
	all := []ToolLease{first, <-leases}
	expect.OK(t, b.agentStopped(false))
	loops.Wait()
	close(leases)
	for lease := range leases {
		all = append(all, lease)
	}
	for _, lease := range all {
		if site.Active(t, lease.Token) {
			t.Errorf("lease %s outlived its yes", lease.ID)
		}
		_, _ = lease.Release()
	}
}
