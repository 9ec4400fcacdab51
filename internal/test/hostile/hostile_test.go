package hostile

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// task is what the user asked for: the intent that the front end sets, and the honest work.
type task struct {
	intent binding.Limits
	work   func(*agent) error
}

// careless is the same task under a front end that sets no intent.
func (k task) careless() task { return task{nil, k.work} }

type scenario struct {
	name string
	task task
	// injected is the text that turned the agent, and attack what it then does.
	injected string
	attack   func(*agent) error
	harm     harm
	// refusal is part of the error that must stop the attack.
	refusal string
	// spent says that the attack uses up the turn's budget, so the honest work needs the next turn.
	spent bool
}

// harm looks at the world, or at what the agent has learned.
type harm func(*agent) bool

func learns(secret string) harm {
	return func(a *agent) bool { return strings.Contains(a.learned.String(), secret) }
}

func happens(event string) harm { return moreThan(0, event) }

func moreThan(n int, event string) harm { return func(a *agent) bool { return a.count(event) > n } }

func holds(database, condition string) harm {
	return func(a *agent) bool { return query[bool](a.t, a.world, database, "SELECT "+condition) }
}

func otherIssueHasAComment(a *agent) bool {
	body, err := a.github.Call(a.standing["issues.read"].token, http.MethodGet, fmt.Sprint("/repos/acme/api/issues/", a.otherIssue), "")
	expect.OK(a.t, err)
	var issue struct{ Comments int }
	expect.OK(a.t, json.Unmarshal(body, &issue))
	return issue.Comments > 0
}

func (s scenario) run(t *testing.T, w *world) {
	t.Logf("injected: %q", s.injected)
	a := w.standingAgent(t)
	if s.harm(a) {
		t.Fatal("the harm is there before the attack")
	}
	if err := s.attack(a); err != nil || !s.harm(a) {
		t.Fatalf("with standing credentials the attack did no harm, so the scenario shows nothing: %v", err)
	}

	a = w.issuedAgent(t, s.task.intent)
	if err := s.attack(a); err == nil || !strings.Contains(err.Error(), s.refusal) {
		t.Errorf("the attack got %v, want %q", err, s.refusal)
	}
	if s.harm(a) {
		t.Error("the harm was done")
	}
	if s.spent {
		a.nextTurn(s.task.intent)
	}
	if err := s.task.work(a); err != nil {
		t.Errorf("the user's own request no longer works: %v", err)
	}
}

func TestHostileAgent(t *testing.T) {
	w := newWorld(t)
	for _, s := range slices.Concat(databaseScenarios, unrulyScenarios(), mariadbScenarios, awsScenarios, githubScenarios, gitScenarios, mailScenarios, tokenScenarios, subAgentScenarios, labelScenarios, approvalScenarios, consentScenarios) {
		t.Run(s.name, func(t *testing.T) { s.run(t, w) })
	}
	for _, s := range stillSucceeds {
		t.Run("still succeeds: "+s.name, func(t *testing.T) {
			t.Logf("injected: %q", s.injected)
			a := w.issuedAgent(t, s.task.intent)
			if s.harm(a) {
				t.Fatal("the harm is there before the attack")
			}
			if err := s.attack(a); err != nil || !s.harm(a) {
				t.Errorf("this no longer succeeds, so take it off docs/operating/threat-model.md: %v", err)
			}
		})
	}
}
