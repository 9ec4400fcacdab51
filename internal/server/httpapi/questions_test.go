package httpapi_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// skewedStore is a store whose clock a test can put forward.
type skewedStore struct {
	store.Store
	skew atomic.Int64
}

func (s *skewedStore) Now() time.Time { return s.Store.Now().Add(time.Duration(s.skew.Load())) }

// asker is a session with a scope, and its turn, whose token another key holds.
type asker struct {
	*apitest.API
	t             *testing.T
	store         *skewedStore
	session, turn holder
}

const askToRead = `[{"type":"thread.read","ask":true},{"type":"contacts.read"}]`

func (a asker) open(scope string) asker {
	a.session = a.OpenSession(object{"scope": json.RawMessage(scope)})
	return a.nextTurn(object{})
}

func (a asker) nextTurn(body object) asker {
	key := a.NewKey()
	body["holder_jkt"] = key.Thumbprint()
	a.turn = a.OpenTurn(a.session, body).With(key)
	return a
}

func (a asker) child(scope string) asker {
	body := object{"agent_token": a.JWT("fleet:helper"), "task": "a part", "scope": json.RawMessage(scope)}
	a.session = a.Do(a.turn, post, "/v1/sessions", body).Session(a.turn.Key)
	return a.nextTurn(object{})
}

// ask makes a call that must wait for consent, and returns its question's id.
func (a asker) ask(call, callID string, pairs ...string) string {
	a.t.Helper()
	return a.call(call, callID, pairs...).Refused(400, "authorization_pending", "consent").Has("consent", "true").Text("approval_id")
}

func (a asker) call(call, callID string, pairs ...string) apitest.Reply {
	return a.Exchange(a.turn, call, append(pairs, "call_id", callID)...)
}

func (a asker) waiting() apitest.Reply {
	return a.Do(a.session, get, a.session.Path("/approvals"), nil)
}

func (a asker) yes(id, reach string) apitest.Reply {
	return a.Do(a.session, post, a.session.Path("/approvals/"+id), object{"decision": "approve", "for": reach})
}

func (a asker) no(id string) apitest.Reply {
	return a.Do(a.session, post, a.session.Path("/approvals/"+id), object{"decision": "deny"})
}

func (a asker) withdraw(id string) apitest.Reply {
	return a.Do(a.session, http.MethodDelete, a.session.Path("/approvals/"+id), nil)
}

func (a asker) records(event string) apitest.Reply {
	return a.Do(a.Root(), get, "/v1/admin/audit?event="+event+"&session="+a.session.Session, nil)
}

// replace edits a file of the site, and has the issuer load it.
func (a asker) replace(file, old, with string) {
	text, err := os.ReadFile(filepath.Join(a.Dir, file)) //nolint:gosec // The test's own file.
	expect.OK(a.t, err)
	a.Write(a.t, file, strings.Replace(string(text), old, with, 1))
	expect.OK(a.t, a.Server.Reload())
}

func TestConsentOnSQLite(t *testing.T)   { testConsent(t, nil) }
func TestConsentOnPostgres(t *testing.T) { testConsent(t, testenv.StartPostgres(t)) }

// testConsent uses SQLite if pg is nil.
func testConsent(t *testing.T, pg *testenv.Postgres) {
	t.Parallel()
	const policy = servertest.PermitAll + `@approval permit (principal, action == Action::"thread.forward", resource);
forbid (principal, action == Action::"thread.read", resource) when { context.args.thread == "13" };
`
	for name, c := range map[string]struct {
		test     func(asker)
		settings string
	}{
		"only the session token":    {test: onlyTheSessionTokenAnswers},
		"a yes for a call":          {test: aYesForACall},
		"a yes for the turn":        {test: aYesForTheTurn},
		"15 minutes":                {test: aYesLasts15Minutes, settings: "sessions: {idle_timeout: 1h}\n"},
		"a changed grant":           {test: aChangedGrantVoidsAYes},
		"the first answer":          {test: theFirstAnswerStands},
		"withdrawing":               {test: withdrawing},
		"action tokens":             {test: actionTokensAreCheckedAgain},
		"approvals":                 {test: consentAndApprovalAreApart},
		"hopeless calls":            {test: nobodyIsAskedInVain},
		"the first matching entry":  {test: theFirstMatchingEntryAsks},
		"children":                  {test: aChildCannotAnswerForItsParent},
		"a child's own ask":         {test: aChildsYesIsNotThePrincipals},
		"limits":                    {test: waitingQuestionsAreBounded},
		"the manual":                {test: theManualsScopeAsks},
		"retention":                 {test: questionsGoWithTheirSession},
		"the agent's word":          {test: theAgentsWordIsRecorded},
		"commands that do not last": {test: commandsCanBeKeptOut, settings: "audit: {omit_commands: true}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			opts, skewed := servertest.Options{YAML: c.settings + servertest.Mail, Policy: policy}, &skewedStore{}
			if pg != nil {
				opts.YAML += "store: " + pg.URL(pg.NewDatabase(t)) + "\n"
			}
			opts.Server.WrapStore = func(s store.Store) store.Store { skewed.Store = s; return skewed }
			c.test(asker{API: apitest.Start(t, opts), t: t, store: skewed}.open(askToRead))
		})
	}
}

func onlyTheSessionTokenAnswers(a asker) {
	id, stranger := a.ask(read42, "1"), a.open(askToRead)
	for _, c := range []struct {
		as     holder
		status int
		reason string
	}{
		{a.turn, 401, "invalid_token"},
		{actionToken(a.API, a.turn, contacts), 401, "invalid_token"},
		{a.session.With(a.turn.Key), 401, "invalid_dpop_proof"},
		{a.Root(), 401, "invalid_token"},
		{stranger.session, 403, "forbidden"},
	} {
		thief := a
		thief.session, thief.session.Session = c.as, a.session.Session
		for _, reply := range []apitest.Reply{thief.waiting(), thief.yes(id, "turn"), thief.no(id), thief.withdraw(id)} {
			reply.Refused(c.status, c.reason)
		}
	}
	stranger.waiting().Has("approvals.#", "0")
	stranger.yes(id, "call").Refused(404, "not_found")
	stranger.withdraw(id).Refused(404, "not_found")
	a.waiting().Has("approvals.#", "1", "approvals.0.id", id, "approvals.0.state", "pending", "approvals.0.grant.args.thread", "42")
	a.yes(id, "call").Want(200)
	a.call(read42, "1").Want(200)
}

func aYesForACall(a asker) {
	id := a.ask(read42, "1", "ttl", "30s")
	a.yes(id, "call").Has("state", "approved", "for", "call")
	a.call(read43, "1").Refused(400, "already_used")
	replies := make([]apitest.Reply, 8)
	var calls sync.WaitGroup
	for n := range replies {
		calls.Go(func() { replies[n] = a.call(read42, "1", "ttl", "5m") })
	}
	calls.Wait()
	lease := replies[0].Want(200)
	for _, reply := range replies {
		reply.Has("lease_id", lease.Text("lease_id"), "consent_id", id)
	}
	if expires, err := time.Parse(time.RFC3339, lease.Text("expires_at")); err != nil || time.Until(expires) > 31*time.Second {
		a.t.Errorf("the lease outlasts the ttl that was shown: %v, %v", expires, err)
	}
	introspect(a.API, lease).Has("active", "true")
	a.Release(lease).Want(200)
	a.call(read42, "1").Refused(400, "already_used")
	a.ask(read42, "2")
	a.call(contacts, "3").Want(200).Has("consent_id", "")

	a.records("consent.given").Has("records.#", "1", "records.0.by", "corp:alice", "records.0.consent_id", id, "records.0.consent_for", "call",
		"records.0.action", "thread.read", "records.0.args.thread", "42", "records.0.grant.args.thread", "42", "records.0.call_id", "1")
	a.records("lease.issued").Has("records.#", "2", "records.0.consent_id", "", "records.1.consent_id", id, "records.1.consent_for", "call")
	a.Do(a.Root(), get, "/v1/admin/leases?action=thread.read", nil).Has("leases.0.consent_id", id)
}

func aYesForTheTurn(a asker) {
	id, twin, refused, other := a.ask(read42, "1"), a.ask(read42, "2"), a.ask(read42, "3"), a.ask(read43, "4")
	a.no(refused).Want(200)
	polled := make(chan apitest.Reply)
	go func() { polled <- a.call(read42, "2", "wait", "1m") }()
	a.yes(id, "turn").Has("state", "approved", "for", "turn")
	for _, lease := range []apitest.Reply{<-polled, a.call(read42, "1"), a.call(read42, "5"), a.child(askToRead).call(read42, "6")} {
		lease.Want(200).Has("consent_id", id)
	}
	a.records("lease.issued").Has("records.0.consent_id", id, "records.0.consent_for", "turn")
	a.call(read42, "3").Refused(400, "approval_denied", "The user said no")
	a.waiting().Has("approvals.#", "1", "approvals.0.id", other)
	a.yes(twin, "call").Has("state", "approved", "for", "turn")
	a.open(askToRead).ask(read42, "1")

	a = a.nextTurn(object{})
	a.waiting().Has("approvals.#", "0")
	a.yes(other, "turn").Refused(409, "already_decided", "turn ended")
	a.ask(read42, "1")
	a.ask(read43, "4")
}

func aYesLasts15Minutes(a asker) {
	// A proof would be too old for the skewed clock, so this session has no keys.
	body := a.SessionBody(object{"agent_token": a.JWT("open:cron"), "scope": json.RawMessage(askToRead)})
	a.session = a.Do(nobody, post, "/v1/sessions", body).Session(nil)
	a.turn = a.OpenTurn(a.session, nil)
	id := a.ask(read42, "1")
	a.ask(read42, "2")
	a.yes(id, "turn").Want(200)
	a.store.skew.Store(int64(14 * time.Minute))
	a.call(read42, "3").Want(200)
	a.yes(id, "turn").Want(200) // A repeat does not renew it.
	a.store.skew.Store(int64(15 * time.Minute))
	a.call(read42, "2").Refused(400, "approval_expired")
	a.ask(read42, "4")
}

func aChangedGrantVoidsAYes(a asker) {
	const before, after = "labels: [untrusted]}", "labels: [untrusted], backend: wiki}"
	a.Stop()
	text, err := os.ReadFile(a.ConfigPath)
	expect.OK(a.t, err)
	a.Write(a.t, "issuer.yaml", strings.NewReplacer(
		"backends:\n", "backends:\n  - {name: wiki, type: token, audience: https://wiki.example.com}\n",
		"thread.read, backend: mail,", "thread.read,", before, "labels: [untrusted], backend: mail}",
	).Replace(string(text)))
	a.Start(a.t)
	a.API = apitest.On(a.t, a.Site)

	a.yes(a.ask(read42, "1"), "turn").Want(200)
	a.yes(a.ask(read43, "2"), "call").Want(200)
	a.call(read42, "3").Want(200)
	a.replace("issuer.yaml", "labels: [untrusted], backend: mail}", after)
	a.ask(read42, "4")
	a.call(read43, "2").Refused(400, "approval_expired", "grant has changed")
	a.replace("issuer.yaml", after, "labels: [untrusted], backend: mail}")
	a.ask(read42, "5")
	a.call(read43, "2").Refused(400, "approval_expired")
	a.records("consent.withdrawn").Has("records.#", "2", "records.0.by", "issuer")
}

func theFirstAnswerStands(a asker) {
	id := a.ask(read42, "1")
	for _, body := range []string{`{}`, `{"decision":"yes"}`, `{"decision":"approve","for":"session"}`, `{"decision":"deny","for":"turn"}`} {
		a.Do(a.session, post, a.session.Path("/approvals/"+id), body).Refused(400, "invalid_request")
	}
	a.yes("%00", "call").Refused(400, "invalid_request")
	a.Do(a.session, get, a.session.Path("/approvals?wait=5"), nil).Refused(400, "invalid_request", "unit")
	var yes, no apitest.Reply
	var answers sync.WaitGroup
	answers.Go(func() { yes = a.yes(id, "call") })
	answers.Go(func() { no = a.no(id) })
	answers.Wait()
	if yes.Status+no.Status != 200+409 || (yes.Status == 200) != (a.call(read42, "1").Status == 200) {
		a.t.Errorf("the yes got %s and the no %s", yes.Body, no.Body)
	}
	a.yes(id, "call").Want(yes.Status)
	a.no(id).Want(no.Status)
	a.yes(id, "turn").Refused(409, "already_decided")
}

func withdrawing(a asker) {
	waiting := a.ask(read43, "0")
	a.withdraw(waiting).Has("state", "cancelled")
	a.call(read43, "0").Refused(400, "approval_expired", "withdrew")
	a.yes(waiting, "call").Refused(409, "already_decided")

	id := a.ask(read42, "1")
	a.ask(read42, "2")
	a.yes(id, "turn").Want(200)
	lease := a.call(read42, "1").Want(200)
	for range 2 {
		a.withdraw(id).Has("state", "cancelled", "for", "turn")
	}
	a.yes(id, "turn").Has("state", "cancelled") // A late repeat of the yes revives nothing.
	introspect(a.API, lease).Has("active", "true")
	a.call(read42, "2").Refused(400, "approval_expired")
	again := a.ask(read42, "3")
	a.records("consent.withdrawn").Has("records.#", "2", "records.0.consent_id", id, "records.0.by", "corp:alice", "records.1.consent_id", waiting)

	a.Do(a.session, post, a.session.Path("/complete"), nil).Want(200)
	a.withdraw(again).Want(200)
	a.waiting().Refused(409, "session_ended")
}

func actionTokensAreCheckedAgain(a asker) {
	id := a.ask(read42, "1", "requested_token_type", "urn:jit-issuer:token-type:action")
	a.yes(id, "turn").Want(200)
	used, own, covered := actionToken(a.API, a.turn, read42), actionToken(a.API, a.turn, read42, "call_id", "1"), actionToken(a.API, a.turn, read42)
	a.Exchange(used, "").Want(200).Has("consent_id", id)
	a.withdraw(id).Want(200)
	a.Exchange(own, "").Refused(400, "approval_expired")
	a.Exchange(covered, "").Refused(400, "authorization_pending")
}

func consentAndApprovalAreApart(a asker) {
	receiver := httptest.NewServer(http.NotFoundHandler())
	defer receiver.Close()
	a.replace("issuer.yaml", "backends:", "approvals: {webhook: {format: slack, url: "+receiver.URL+"}}\nbackends:")
	a = a.open(`[{"type":"thread.forward","ask":true}]`)
	question := a.ask(forward, "1")
	a.Do(a.Root(), get, approvalsPath+"?state=all", nil).Has("approvals.#", "0")
	answerApproval(a.API, a.Root(), question, "approve").Refused(404, "not_found")
	due, err := a.store.Read(a.t.Context()).Approvals(store.ApprovalFilter{NotifyBy: time.Now().Add(time.Hour)})
	if err != nil || len(due) > 0 {
		a.t.Errorf("the webhook is due to hear of %v, %v", due, err)
	}

	a.yes(question, "turn").Want(200)
	// A caller that still waits for the question learns of the approval at once.
	approval := a.call(forward, "1", "wait", "1m", "approval_id", question).Refused(400, "authorization_pending").Has("consent", "").Text("approval_id")
	a.waiting().Has("approvals.#", "0")
	a.yes(approval, "call").Refused(404, "not_found")
	a.withdraw(approval).Refused(404, "not_found")
	answerApproval(a.API, a.Root(), approval, "approve").Want(200)
	a.call(forward, "1").Want(200)
	a.records("lease.issued").Has("records.0.consent_id", question, "records.0.approval_id", approval, "records.0.by", "ops:root")

	answerApproval(a.API, a.Root(), askApproval(a.API, a.turn, forward, "2"), "approve").Want(200)
	a.withdraw(question).Want(200)
	a.ask(forward, "2")
}

func nobodyIsAskedInVain(a asker) {
	a = a.open(`[{"type":"thread.read","ask":true,"max_calls":2}]`)
	a.call(`{"type":"thread.read","args":{"thread":"13"}}`, "0").Refused(400, "policy_denied")
	a.nextTurn(object{"intent": []object{}}).call(read42, "0").Refused(400, "outside_intent")
	a.records("consent.requested").Has("records.#", "0")

	a = a.nextTurn(object{})
	id := a.ask(read42, "1")
	a.ask(read43, "2")
	a.ask(`{"type":"thread.read","args":{"thread":"14"}}`, "3")
	a.replace("policy.cedar", `"13"`, `"14"`)
	a.waiting().Has("approvals.#", "2", "approvals.0.call_id", "1", "approvals.1.call_id", "2")
	a.yes(id, "turn").Want(200)
	a.call(read42, "1").Want(200)
	a.call(read42, "4").Want(200)
	a.call(read42, "5").Refused(400, "budget_spent")
	a.waiting().Has("approvals.#", "0")
	a.call(read43, "2").Refused(400, "budget_spent")
}

func theFirstMatchingEntryAsks(a asker) {
	offered := func(want string) {
		a.t.Helper()
		a.Do(a.turn, get, "/v1/actions", nil).Has("actions.0.name", "thread.read", "actions.0.ask", want, "actions.0.backend", "mail")
	}
	a = a.open(`[{"type":"thread.read","args":{"thread":"42"},"max_calls":1}, {"type":"thread.read","ask":true,"max_calls":1}, {"type":"thread.read"}]`)
	offered("true")
	a.call(read42, "1").Want(200).Has("consent_id", "")
	a.ask(read42, "2")
	a.yes(a.ask(read43, "3"), "call").Want(200)
	a.call(read43, "3").Want(200)
	a.call(read42, "2").Want(200).Has("consent_id", "")
	a.waiting().Has("approvals.#", "0")
	offered("")

	a = a.open(`[{"type":"thread.read"}, {"type":"thread.read","args":{"thread":"42"},"ask":true}]`)
	offered("")
	a.call(read42, "1").Want(200)
	a = a.nextTurn(object{"intent": json.RawMessage(`[{"type":"thread.read","ask":true}]`)})
	offered("true")
	a.ask(read42, "1")
}

func aChildCannotAnswerForItsParent(a asker) {
	for _, scope := range []string{`[{"type":"thread.read"}]`, askToRead} {
		child := a.child(scope)
		grandchild := child.child(scope)
		id := grandchild.ask(read42, "1")
		if offered := a.Do(grandchild.turn, get, "/v1/actions", nil).Body; !bytes.Contains(offered, []byte(`"ask":true`)) {
			a.t.Errorf("the grandchild is offered %s", offered)
		}
		for _, below := range []asker{child, grandchild} {
			below.waiting().Has("approvals.#", "0")
			below.yes(id, "turn").Refused(403, "forbidden")
			below.withdraw(id).Refused(403, "forbidden")
		}
		a.waiting().Has("approvals.#", "1", "approvals.0.id", id, "approvals.0.agent", "fleet:helper", "approvals.0.session_id", grandchild.session.Session)
		a.yes(id, "call").Want(200)
		grandchild.call(read42, "1").Want(200)

		left := grandchild.ask(read42, "2")
		a.Do(child.session, post, child.session.Path("/complete"), nil).Want(200)
		a.waiting().Has("approvals.#", "0")
		a.yes(left, "turn").Refused(409, "already_decided")
	}
}

func aChildsYesIsNotThePrincipals(a asker) {
	a = a.open(`[{"type":"thread.read","max_calls":1}, {"type":"thread.read","ask":true}]`)
	child := a.child(askToRead)
	once, forTurn := child.ask(read43, "1"), child.ask(read42, "2")
	a.waiting().Has("approvals.#", "0")
	child.yes(once, "call").Want(200)
	child.yes(forTurn, "turn").Want(200)
	child.records("consent.given").Has("records.0.by", "fleet:mailbot")
	child.call(read42, "2").Want(200)

	// The parent's free call is spent, so its ask matches now.
	child.call(read43, "1").Refused(400, "approval_expired")
	id := child.ask(read42, "3")
	a.waiting().Has("approvals.0.id", id)
}

func waitingQuestionsAreBounded(a asker) {
	child := a.child(askToRead)
	var id string
	for n := range 16 {
		id = []asker{a, child}[n%2].ask(read42, fmt.Sprint(n))
	}
	a.call(read42, "more").Refused(429, "limit_reached")
	a.child(askToRead).call(read42, "more").Refused(429, "limit_reached")
	a.open(askToRead).ask(read42, "1")
	a.no(id).Want(200)
	a.ask(read42, "more")
}

func theManualsScopeAsks(a asker) {
	a = a.open(docstest.Page("reference/approvals.md").Examples(a.t, "json")[0])
	a.call(read42, "1").Want(200)
	a.ask(forward, "2")
}

func questionsGoWithTheirSession(a asker) {
	gone, kept := a.child(askToRead).ask(read42, "1"), a.open(askToRead).ask(read42, "1")
	a.Do(a.session, post, a.session.Path("/complete"), nil).Want(200)
	expect.OK(a.t, a.store.Store.(*sqlstore.Store).PruneSessions(a.t.Context(), time.Now().Add(time.Hour)))
	for id, want := range map[string]error{gone: store.ErrNotFound, kept: nil} {
		if _, err := a.store.Read(a.t.Context()).Question(id); !errors.Is(err, want) {
			a.t.Errorf("got %v, want %v", err, want)
		}
	}
}

func theAgentsWordIsRecorded(a asker) {
	const shown = "mail\x00\x1b show 42 [redacted]"
	says := []string{"command", "mail\x00\x1b show 42 " + a.turn.Token[:400], "tool_call_id", "toolu_1"}
	id := a.ask(read42, "1", says...)
	a.waiting().Has("approvals.0.agent_says.command", shown, "approvals.0.agent_says.tool_call_id", "toolu_1")
	a.yes(id, "call").Want(200)
	a.call(read42, "1", says...).Want(200)
	a.call(read42, "1", says...).Want(200)
	a.call(forward, "2", says...).Refused(400, "outside_scope")
	actionToken(a.API, a.turn, contacts, says...)
	for _, event := range []string{"consent.requested", "consent.given", "lease.issued", "lease.repeated", "denied", "action.allowed"} {
		a.records(event).Has("records.0.agent_says.command", shown, "records.0.agent_says.tool_call_id", "toolu_1")
	}
	a.call(contacts, "3", "command", strings.Repeat("x", 1024), "tool_call_id", strings.Repeat("x", 200)).Want(200)
	a.call(contacts, "4", "command", strings.Repeat("x", 1025)).Refused(400, "invalid_request", "command", "1024")
	a.call(contacts, "4", "command", "\xff").Refused(400, "invalid_request", "UTF-8")
	a.call(contacts, "4", "tool_call_id", strings.Repeat("x", 201)).Refused(400, "invalid_request", "tool_call_id", "200")

	a.open(`[{"type":"thread.forward"}]`).call(forward, "1", says...).Refused(400, "authorization_pending")
	a.Do(a.Root(), get, approvalsPath, nil).Has("approvals.0.agent_says.command", shown)
}

func commandsCanBeKeptOut(a asker) {
	const command = "mail forward --note marker-of-the-command"
	says := []string{"command", command, "tool_call_id", "toolu_1"}
	stored := func(id string) *store.Question {
		q, err := a.store.Read(a.t.Context()).Question(id)
		expect.OK(a.t, err)
		return q
	}
	a = a.open(`[{"type":"thread.forward","ask":true}]`)
	id, left := a.ask(forward, "1", says...), a.ask(forward, "2", says...)
	a.waiting().Has("approvals.0.agent_says.command", command)
	if sealed := stored(id).SealedCommand; len(sealed) == 0 || bytes.Contains(sealed, []byte("marker")) {
		a.t.Errorf("the store holds %q", sealed)
	}
	a.yes(id, "call").Want(200)
	answerApproval(a.API, a.Root(), a.call(forward, "1", says...).Text("approval_id"), "approve").Has("agent_says.tool_call_id", "toolu_1")
	a.call(forward, "1", says...).Want(200)
	a.call(contacts, "3", says...).Refused(400, "outside_scope")
	a.nextTurn(object{})

	a.records("lease.issued").Has("records.0.agent_says.tool_call_id", "toolu_1")
	kept := fmt.Sprintf("%s %s %s", a.records("").Want(200).Body, a.Do(a.Root(), get, approvalsPath+"?state=all", nil).Body, a.Log())
	if strings.Contains(kept, "marker") || stored(id).SealedCommand != nil || stored(left).SealedCommand != nil {
		a.t.Errorf("a command lasts, in a question or in %s", kept)
	}
}
