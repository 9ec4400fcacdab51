package client_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

var askToRead = client.Limits{{Type: read.Action, Ask: true}, {Type: "contacts.read"}}

func openTurn(t *testing.T, session *client.Session) *client.Turn {
	t.Helper()
	turn, err := session.OpenTurn(t.Context(), client.TurnOptions{})
	expect.OK(t, err)
	return turn
}

// acquireLater starts a call, and returns its result.
func acquireLater(t *testing.T, turn *client.Turn, call client.Call) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := turn.Acquire(t.Context(), call)
		done <- err
	}()
	return done
}

func TestOnAskAnswersEachQuestion(t *testing.T) {
	site, answers := servertest.Start(t, servertest.Options{}), make(chan client.Answer, 1)
	session := site.Session(t, client.SessionOptions{Scope: askToRead, OnAsk: func(ctx context.Context, q client.Question) client.Answer {
		if q.String() != read.String() || q.Backend != "mail" || q.TTL != 5*time.Minute || !strings.Contains(string(q.Grant), "42") {
			t.Errorf("the question is %#v", q)
		}
		select {
		case answer := <-answers:
			return answer
		default:
			t.Error("a call that needs no answer was put to the person")
			return client.No
		}
	}})
	turn := openTurn(t, session)
	for _, answer := range []client.Answer{client.No, client.Answer(7)} {
		answers <- answer
		_, err := turn.Acquire(t.Context(), read)
		wantReason(t, err, "approval_denied")
	}
	for _, answer := range []client.Answer{client.Once, client.ForTurn} {
		answers <- answer
		if lease, err := turn.Acquire(t.Context(), read); err != nil || !lease.Consented || !site.Active(t, lease.Token) || len(answers) > 0 {
			t.Fatalf("answer %d gave %+v, %v", answer, lease, err)
		}
	}
	for call, want := range map[*client.Call]bool{&read: true, {Action: "contacts.read"}: false} {
		if lease, err := turn.Acquire(t.Context(), *call); err != nil || lease.Consented != want {
			t.Errorf("%v gave %+v, %v", call, lease, err)
		}
	}
	_, err := session.Complete(t.Context())
	expect.OK(t, err)
}

func TestOnAskIsCancelledWhenItsQuestionStopsWaiting(t *testing.T) {
	site, asked, cancelled := servertest.Start(t, servertest.Options{}), make(chan struct{}), make(chan struct{})
	session := site.Session(t, client.SessionOptions{Scope: askToRead, OnAsk: func(ctx context.Context, _ client.Question) client.Answer {
		asked <- struct{}{}
		<-ctx.Done()
		cancelled <- struct{}{}
		return client.ForTurn
	}})
	for reason, end := range []func(*client.Turn) (client.Receipt, error){
		func(turn *client.Turn) (client.Receipt, error) { return turn.End(t.Context()) },
		func(*client.Turn) (client.Receipt, error) { return session.Complete(t.Context()) },
	} {
		turn := openTurn(t, session)
		done := acquireLater(t, turn, read)
		<-asked
		_, err := end(turn)
		expect.OK(t, err)
		<-cancelled
		wantReason(t, <-done, []string{"turn_ended", "session_ended"}[reason])
	}

	_, err := site.Client(t).OpenSession(t.Context(), client.SessionOptions{
		Holder: site.Client(t).Thumbprint(), OnAsk: func(context.Context, client.Question) client.Answer { return client.No },
	})
	expect.Error(t, err, "OnAsk", "Holder")
}

func TestAFrontEndListsAnswersAndWithdraws(t *testing.T) {
	site := servertest.Start(t, servertest.Options{})
	session := site.Session(t, client.SessionOptions{Scope: askToRead})
	turn, call := openTurn(t, session), read
	call.Command, call.ToolCallID = "mail \xff\x1b[2J"+strings.Repeat("é", 1000), strings.Repeat("x", 300)
	next := func() client.Question {
		questions, err := session.Questions(t.Context(), time.Minute)
		if err != nil || len(questions) != 1 {
			t.Fatalf("got %v, %v", questions, err)
		}
		return questions[0]
	}

	done := acquireLater(t, turn, call)
	q := next()
	if !strings.HasPrefix(q.Command, "mail \uFFFD\x1b[2Jé") || !strings.HasSuffix(q.Command, "é…") || !utf8.ValidString(q.Command) || len(q.ToolCallID) != 200 {
		t.Errorf("the agent says %q and %q", q.Command, q.ToolCallID)
	}
	expect.Error(t, session.Answer(t.Context(), q.ID, client.Answer(7)), "not an answer")
	expect.OK(t, session.Answer(t.Context(), q.ID, client.ForTurn))
	expect.OK(t, <-done)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expect.OK(t, session.Withdraw(cancelled, q.ID))

	done = acquireLater(t, turn, call)
	q = next()
	for range 2 {
		expect.OK(t, session.Withdraw(t.Context(), q.ID))
	}
	wantReason(t, <-done, "approval_expired")
	wantReason(t, session.Answer(t.Context(), q.ID, client.Once), "already_decided")

	actions, err := turn.Actions(t.Context())
	if err != nil || len(actions) != 2 || actions[0].Ask || !actions[1].Ask || actions[1].Backend != "mail" {
		t.Errorf("got %+v, %v", actions, err)
	}
}

func TestOnApprovalIsToldOfTheConsentAndThenOfTheApproval(t *testing.T) {
	site := servertest.Start(t, servertest.Options{Policy: "@approval " + servertest.PermitAll})
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second) // Shorter than a long poll.
	defer cancel()
	var session *client.Session
	var told []string
	c, err := client.New(client.Config{URL: site.URL, OnApproval: func(_ client.Call, id string) {
		if told = append(told, id); len(told) == 1 {
			expect.OK(t, session.Answer(ctx, id, client.Once))
		} else if status := site.Admin(t, http.MethodPost, "/v1/admin/approvals/"+id, map[string]string{"decision": "approve"}, nil); status != http.StatusOK {
			t.Errorf("approving answered %d", status)
		}
	}})
	expect.OK(t, err)
	session, err = c.OpenSession(ctx, client.SessionOptions{
		PrincipalToken: site.Token(t, "corp:alice"), AgentToken: site.Token(t, "fleet:bot"), Task: "a test", Scope: askToRead,
	})
	expect.OK(t, err)
	if lease, err := openTurn(t, session).Acquire(ctx, read); err != nil || !lease.Consented || len(told) != 2 {
		t.Errorf("got %+v, %v after %v", lease, err, told)
	}
}
