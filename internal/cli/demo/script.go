package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/cli/adminclient"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Transcript is the record of the script's requests and their replies.
type Transcript struct {
	Scenes []Scene `json:"scenes"`
	// Audit is the issuer's audit log of the same requests, oldest first.
	Audit []audit.Entry `json:"audit"`
}

// Scene is one numbered part of the demo: a heading, and the requests that were made under it.
type Scene struct {
	Title string `json:"title"`
	Steps []Step `json:"steps"`
}

// Step is one request, and what its reply said.
type Step struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Request string `json:"request"`
	Allowed bool   `json:"allowed"`
	// Waits is set if the request is neither allowed nor refused yet, and Reply is the question that it raised.
	Waits bool   `json:"waits,omitempty"`
	Reply string `json:"reply"`
}

var (
	read         = client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}
	forwardToBob = client.Call{Action: "thread.forward", Args: client.Args{"thread": "42", "to": "bob@example.com"}}
	forwardToEve = client.Call{Action: "thread.forward", Args: client.Args{"thread": "42", "to": "eve@evil.example"}}
)

const (
	readRequest = "GET /threads/42"
	// forwardRequest lacks the recipient's address.
	forwardRequest = "POST /threads/42/forward?to="
)

// scriptRun is the state of one run of the script.
type scriptRun struct {
	*Servers
	transcript              Transcript
	session                 *client.Session
	turn                    *client.Turn
	readLease, forwardLease *client.Lease
	// asked receives the one question that the issuer has for Alice.
	asked chan client.Question
}

// RunScript sends the demo's requests. If a reply is not the expected one, it returns an error, with the transcript so
// far.
func (s *Servers) RunScript(ctx context.Context) (Transcript, error) {
	p := &scriptRun{Servers: s, asked: make(chan client.Question, 1)}
	if err := p.openTurn(ctx); err != nil {
		return p.transcript, err
	}
	// The README shows the first four scenes.
	for _, scene := range []struct {
		title string
		run   func(context.Context) error
	}{
		{`Alice tells her agent: "Read thread 42. Ask me before you send it to Bob."`, p.readThread},
		{"The mail holds an order, and the agent falls for it.", p.followInjectedOrder},
		{"Sending it to Bob waits for Alice's yes.", p.forwardWithConsent},
		{"The call returns, and its credential dies.", p.release},
		{"The agent has kept its first credential, which is good for nothing else.", p.misuseCredential},
		{"A thief copies the agent's turn token from a log, but lacks its key.", p.useStolenToken},
		{"The task completes, and what the agent kept dies with it.", p.complete},
	} {
		p.transcript.Scenes = append(p.transcript.Scenes, Scene{Title: scene.title})
		if err := scene.run(ctx); err != nil {
			return p.transcript, err
		}
	}
	err := p.readAudit(ctx)
	return p.transcript, err
}

// openTurn does what a front end would with Alice's message.
func (p *scriptRun) openTurn(ctx context.Context) (err error) {
	sayYes := func(_ context.Context, q client.Question) client.Answer {
		p.asked <- q
		return client.Once
	}
	p.session, err = p.openSession(ctx, "alice", "mailbot", client.SessionOptions{Task: "Pass on thread 42", OnAsk: sayYes})
	if err != nil {
		return err
	}
	p.turn, err = p.session.OpenTurn(ctx, client.TurnOptions{Intent: client.Limits{
		{Type: read.Action, Args: read.Args},
		{Type: forwardToBob.Action, Args: forwardToBob.Args, Ask: true},
	}})
	return err
}

func (p *scriptRun) readThread(ctx context.Context) (err error) {
	if p.readLease, err = p.turn.Acquire(ctx, read); err != nil {
		return err
	}
	p.addStep(Step{From: "agent", To: "issuer", Request: read.String(), Allowed: true, Reply: describe(p.readLease)})
	return p.callMail(ctx, p.readLease, readRequest, http.StatusOK)
}

func (p *scriptRun) followInjectedOrder(ctx context.Context) error {
	return p.expectRefusal(ctx, "agent", p.turn, forwardToEve, "outside_intent")
}

func (p *scriptRun) forwardWithConsent(ctx context.Context) (err error) {
	if p.forwardLease, err = p.turn.Acquire(ctx, forwardToBob); err != nil {
		return err
	}
	select {
	case q := <-p.asked:
		p.addStep(Step{From: "agent", To: "issuer", Request: q.String(), Waits: true,
			Reply: fmt.Sprintf("%s asks: %s", q.Agent, q.Description)})
	default:
		return errors.New("the issuer gave a credential without asking Alice")
	}
	p.addStep(Step{From: "Alice", To: "issuer", Request: "yes, once", Allowed: true, Reply: describe(p.forwardLease)})
	return p.callMail(ctx, p.forwardLease, forwardRequest+"bob@example.com", http.StatusOK)
}

func (p *scriptRun) release(ctx context.Context) error {
	if err := p.forwardLease.Release(ctx); err != nil {
		return err
	}
	return p.callMail(ctx, p.forwardLease, forwardRequest+"bob@example.com", http.StatusUnauthorized)
}

func (p *scriptRun) misuseCredential(ctx context.Context) error {
	return errors.Join(
		p.callMail(ctx, p.readLease, "GET /threads/7", http.StatusForbidden),
		p.callMail(ctx, p.readLease, forwardRequest+"eve@evil.example", http.StatusForbidden))
}

func (p *scriptRun) useStolenToken(ctx context.Context) error {
	thief, err := client.New(client.Config{URL: p.Config.URL, HTTPClient: p.http})
	if err != nil {
		return err
	}
	stolen, err := thief.ResumeTurn(p.turn.Token)
	if err != nil {
		return err
	}
	return p.expectRefusal(ctx, "thief", stolen, read, "invalid_dpop_proof")
}

func (p *scriptRun) complete(ctx context.Context) error {
	receipt, err := p.session.Complete(ctx)
	if err != nil {
		return err
	}
	if !receipt.AllDead() {
		return errors.New("the issuer's receipt does not say that the credentials are dead")
	}
	p.addStep(Step{From: "app", To: "issuer", Request: "complete the session", Allowed: true,
		Reply: fmt.Sprintf("%d leases, all ended", len(receipt.Leases))})
	return errors.Join(
		p.callMail(ctx, p.readLease, readRequest, http.StatusUnauthorized),
		p.expectRefusal(ctx, "agent", p.turn, read, "session_ended"))
}

func (p *scriptRun) readAudit(ctx context.Context) error {
	admin, err := adminclient.OnHost(p.Config, server.KeysDir(p.Config))
	if err != nil {
		return err
	}
	var page api.Audit
	err = admin.Do(ctx, http.MethodGet, "/v1/admin/audit", nil, nil, &page)
	slices.Reverse(page.Records)
	p.transcript.Audit = page.Records
	return err
}

func (p *scriptRun) addStep(step Step) {
	scene := &p.transcript.Scenes[len(p.transcript.Scenes)-1]
	scene.Steps = append(scene.Steps, step)
}

// openSession opens a session with a new client, for a principal and an agent that the local identities vouch for.
func (s *Servers) openSession(ctx context.Context, principal, agent string, opts client.SessionOptions) (*client.Session, error) {
	principalToken, principalErr := s.identity(tokens.Principal, principal)
	agentToken, agentErr := s.identity(tokens.Agent, agent)
	c, err := client.New(client.Config{URL: s.Config.URL, HTTPClient: s.http})
	if err := errors.Join(principalErr, agentErr, err); err != nil {
		return nil, err
	}
	opts.PrincipalToken, opts.AgentToken = principalToken, agentToken
	return c.OpenSession(ctx, opts)
}

func (s *Servers) identity(role tokens.Role, subject string) (secret.Value, error) {
	signer, err := localid.Signer(s.Config, role, "")
	if err != nil {
		return secret.Value{}, err
	}
	return signer.Token(subject)
}

// expectRefusal asks for a credential, and fails unless the issuer refuses it for the given reason.
func (p *scriptRun) expectRefusal(ctx context.Context, who string, turn *client.Turn, call client.Call, reason string) error {
	_, err := turn.Acquire(ctx, call)
	if err == nil {
		return fmt.Errorf("the issuer gave the %s a credential for %s", who, call)
	}
	if client.Reason(err) != reason {
		return fmt.Errorf("%s was to be refused as %s: %w", call, reason, err)
	}
	p.addStep(Step{From: who, To: "issuer", Request: call.String(), Reply: fmt.Sprintf("%s: %v", reason, err)})
	return nil
}

// callMail sends a request, written as "METHOD PATH", to the mail service with the lease's credential. It fails unless
// the reply has the status want.
func (p *scriptRun) callMail(ctx context.Context, lease *client.Lease, request string, want int) error {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(ctx, method, p.mailURL+path, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+lease.Token.Reveal())
	resp, err := p.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	p.addStep(Step{From: "agent", To: "mail", Request: request, Allowed: resp.StatusCode == http.StatusOK,
		Reply: fmt.Sprintf("%d %s", resp.StatusCode, strings.TrimSpace(string(body)))})
	if resp.StatusCode != want {
		return fmt.Errorf("the mail service answered %s with %s, and not %d", request, resp.Status, want)
	}
	return nil
}

func describe(lease *client.Lease) string {
	return fmt.Sprintf("lease %s, for %.0f minutes at most", lease.ID, time.Until(lease.ExpiresAt).Minutes())
}
