package policy

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/jitissuer/jit-issuer/binding"
)

var conditionsOf = map[string][]string{
	"merge": {
		`context.args.repo == "acme/api"`, `["acme/api", "acme/web"].contains(context.args.repo)`, `context.args.repo like "acme/w*"`,
		`7 == context.args.pr`, `context.args.pr > 7`, `context.args.pr + 1 == 9`, `context.args.force`, `context.args.how != "squash"`,
		`context.args.force == (context.args.pr == 7)`, `context.args has repo`, `context.args["repo"] == "other/x"`,
	},
	"forward": {
		`["a@x", "b@x"].containsAll(context.args.to)`, `context.args.to.contains("b@x")`, `context.args.to == ["a@x", "c@x"]`,
		`context.args.to.containsAll(["a@x", "b@x"])`, `context.args.to.containsAny(["c@x"])`,
	},
}

func condition(t *rapid.T, action string, depth int) string {
	part := func() string { return condition(t, action, depth-1) }
	switch rapid.IntRange(0, min(depth, 1)*5).Draw(t, "form") {
	case 2:
		return fmt.Sprintf("(%s && %s)", part(), part())
	case 3:
		return fmt.Sprintf("(%s || %s)", part(), part())
	case 4:
		return fmt.Sprintf("!(%s)", part())
	case 5:
		return fmt.Sprintf("(if %s then %s else %s)", part(), part(), part())
	}
	return rapid.SampledFrom(append([]string{
		`context.seen.contains("private")`, `context.hour < 12`, `context.turn == 2`, `context.agent == Agent::"fleet:bot"`,
		`principal in Group::"corp:support"`, `context has seen`,
	}, conditionsOf[action]...)).Draw(t, "condition")
}

func callsOf(action string) (all []binding.Args) {
	if action == "forward" {
		for _, to := range [][]any{{"a@x"}, {"b@x"}, {"c@x"}, {"a@x", "b@x"}, {"a@x", "c@x"}} {
			all = append(all, binding.Args{"to": to})
		}
		return all
	}
	for n := range 24 {
		all = append(all, binding.Args{
			"repo": []string{"acme/api", "acme/web", "other/x"}[n%3], "pr": int64(7 + n/3%2), "force": n/6%2 == 0, "how": []string{"squash", "rebase"}[n/12],
		})
	}
	return all
}

func TestNarrowHidesNothingThatIsAllowed(t *testing.T) {
	var allowed, narrowed, hidden int
	rapid.Check(t, func(t *rapid.T) {
		for _, action := range []string{"merge", "forward"} {
			var text string
			for _, effect := range []string{"permit", "permit", "forbid"}[:rapid.IntRange(1, 3).Draw(t, "rules")] {
				clause := rapid.SampledFrom([]string{"when", "unless"}).Draw(t, "clause")
				text += fmt.Sprintf("%s (principal, action == Action::%q, resource) %s { %s };\n", effect, action, clause, condition(t, action, 2))
			}
			p, err := Load("p.cedar", []byte(text), catalogue)
			if err != nil {
				continue // The validator refuses some rules that can never hold.
			}
			agents, req, choices := []string{"fleet:bot", "fleet:parent"}[:rapid.IntRange(1, 2).Draw(t, "agents")], request(action), map[string][]any{}
			req.Call.Args = nil
			possible := p.Narrow(agents, req, choices)
			narrowed += len(choices)
			if !possible {
				hidden++
			}
			for _, req.Call.Args = range callsOf(action) {
				for _, req.Seen = range [][]string{nil, {"private"}} {
					if decision, _ := DecideChain(p.Decide, agents, req); !decision.Allow {
						continue
					}
					allowed++
					limit := binding.Limit{Type: action, Args: binding.Args{}}
					for name, values := range choices {
						limit.Args[name] = slices.Clone(values)
					}
					if _, fit := (binding.Limits{limit}).Match(req.Call, nil); !possible || fit != binding.Inside {
						t.Fatalf("%s allows %v, and is narrowed to %v, %v", text, req.Call, possible, choices)
					}
				}
			}
		}
	})
	if allowed == 0 || narrowed == 0 || hidden == 0 {
		t.Errorf("the policies allowed %d calls, narrowed %d arguments and hid %d actions", allowed, narrowed, hidden)
	}
}
