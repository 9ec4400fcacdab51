package policy

import (
	"regexp"
	"strings"
	"testing"

	"github.com/cedar-policy/cedar-go"
)

var badPolicies = map[string]string{
	`permit (principal, action == Action::"raed", resource);`:                  `:1: there is no action "raed"; did you mean read?`,
	`permit (principal, action, resource == Backend::"mial");`:                 `:1: no action uses a backend "mial"; did you mean mail?`,
	`permit (principal, action == Action::"read", resource == Backend::"db");`: `:1: no action of this rule uses Backend::"db"`,
	`permit (principal == Principal::"alice", action, resource);`:              `:1: Principal::"alice" names no provider`,
	`permit (principal in Group::"corp:*", action, resource);`:                 "is not a wildcard",
	`permit (principal == User::"corp:a", action, resource);`:                  "User is not a type",
	`permit (principal == Group::"corp:a", action, resource);`:                 "the principal is a Principal in Groups",
	`permit (principal == Agent::"fleet:a", action, resource);`:                "the agent is context.agent",
	`permit (principal, action, resource) when { context.args.pr > 1 };`:       "guard it with context.args has",
	`permit (principal, action, resource)`:                                     ":1: not valid Cedar",
	"\n\npermit (principal,\naction resource);":                                ":4: not valid Cedar",
	"permit (principal, action == Action::\u201cread\u201d, resource);":        "replace curly quotes",
	"/* never closed\n" + permitAll:                                            ":1: not valid Cedar",
	`@id("a") ` + permitAll + `@id("a") ` + permitAll:                          `:2: @id("a") is used twice`,
	`@id ` + permitAll:                                                   "@id needs a name",
	`@tll("1m") ` + permitAll:                                            "did you mean @ttl?",
	`@ttl("300") ` + permitAll:                                           "write it with a unit",
	`@ttl("0s") ` + permitAll:                                            "from 1s to 1h",
	`@ttl("1m") @ttl("2m") ` + permitAll:                                 "not valid Cedar",
	`@approval("false") ` + permitAll:                                    "takes no value",
	`@approval forbid (principal, action, resource);`:                    "does nothing on a forbid",
	`@ttl("1m") forbid (principal, action, resource);`:                   "does nothing on a forbid",
	when("read", `context has sen`):                                      `:2: context has no "sen"; did you mean seen?`,
	when("read", `context.args has thraed`):                              "did you mean thread?",
	when("read", `context has args.thraed`):                              "did you mean thread?",
	when("read", `context.args has pr`):                                  `no action of this rule has an argument "pr"`,
	when("read", `principal has email`):                                  "principal has no attributes",
	when("read", `principal.hasTag("a")`):                                "nothing has tags",
	when("read", `resource == Backend::"nowhere"`):                       ":2: no action uses a backend",
	when("read", `action == Action::"raed"`):                             "did you mean read?",
	when("read", `principal == Group::"corp:a"`):                         "write principal in",
	when("read", `principal == Agent::"fleet:a"`):                        "principal is never",
	when("read", `context.agent == Agent::"bot"`):                        "names no provider",
	when("read", `context.agent == "fleet:bot"`):                         "context.agent is never",
	when("read", `context.agent in Group::"fleet:bots"`):                 "context.agent is never",
	when("read", `context.args.thread == 42`):                            "must be a string",
	when("read", `context.turn == "2"`):                                  "compare values of one type",
	when("read", `context.time > datetime("tomorrow")`):                  "tomorrow",
	when("merge", `["Acme/Api"].contains(context.args.repo)`):            `write its canonical form, "acme/api"`,
	when("merge", `context.args.how != "sqash"`):                         "must be one of squash, rebase",
	when("read", strings.Repeat("(", 40)+"true"+strings.Repeat(")", 40)): "more than 32 deep",
	when("read", strings.Repeat("!", 70_000)+"true"):                     "longer than 64 KiB",
	strings.Repeat(";\n", 1000):                                          "stopped after 100 faults",
	strings.Repeat(" ", 4<<20+1):                                         "larger than 4 MiB",
}

var faultLines = regexp.MustCompile(`^(p\.cedar:[1-9]\d*: .+\n)+$`)

func TestLoadRefuses(t *testing.T) {
	for text, want := range badPolicies {
		p, err := Load("p.cedar", []byte(text), catalogue)
		if p != nil || err == nil || !strings.Contains(err.Error(), want) || !faultLines.MatchString(err.Error()+"\n") {
			t.Errorf("%.200s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestLoadReportsEveryRule(t *testing.T) {
	_, err := Load("p.cedar", []byte("permit (;\n"+permitAll+"forbid ];\n"+when("read", "context has x")), catalogue)
	if err == nil || !regexp.MustCompile(`^p.cedar:1: .*\np.cedar:3: .*\np.cedar:5: .*$`).MatchString(err.Error()) {
		t.Error(err)
	}
}

func TestACommentEndsAtEveryKindOfLineEnd(t *testing.T) {
	for _, end := range []string{"\n", "\r\n", "\r", "\u0085", "\u2028", "\u2029"} {
		d, err := mustLoad(t, permitAll+"// Not this."+end+"forbid (principal, action, resource);").Decide(request("read"))
		if err != nil || d.Allow || strings.Join(d.Rules, " ") != "p.cedar:3" {
			t.Errorf("%q: %+v, %v", end, d, err)
		}
	}
}

func TestAGuardedArgumentWorksAcrossActions(t *testing.T) {
	p := mustLoad(t, permitAll+`forbid (principal, action, resource) when { context.args has pr && context.args.pr == 7 };`)
	for action := range calls {
		if d, err := p.Decide(request(action)); err != nil || d.Allow != (action != "merge") {
			t.Errorf("%s: %+v, %v", action, d, err)
		}
	}
}

func TestALabelThatNoActionHasIsAWarning(t *testing.T) {
	got := mustLoad(t, when("read", `context.seen.containsAll(["private", "untrustd"])`)).Warnings()
	if len(got) != 1 || !strings.Contains(got[0], `p.cedar:2: no action has the label "untrustd"`) {
		t.Error(got)
	}
}

func TestCheckProviders(t *testing.T) {
	p := mustLoad(t, when("read", `principal in Group::"corp:a" && context.agent == Agent::"fleet:b"`))
	if err := p.CheckProviders([]string{"corp"}, []string{"fleet"}); err != nil {
		t.Error(err)
	}
	err := p.CheckProviders([]string{"corp", "fleet"}, []string{"fleets"})
	if err == nil || !strings.Contains(err.Error(), "fleet is not a provider for agents; did you mean fleets?") {
		t.Error(err)
	}
}

func TestARuleCannotNameOnePersonsOwnAgent(t *testing.T) {
	for agent, want := range map[string]string{
		"corp:claude": "", "fleet:spiffe://example.org/bot": "",
		"corp:alice/claude": `write Agent::"corp:claude", and name Principal::"corp:alice"`,
	} {
		p := mustLoad(t, when("read", `context.agent == Agent::"`+agent+`"`))
		err := p.CheckProviders([]string{"corp"}, []string{"corp", "fleet"})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", agent, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(manyRules(2) + "// ;\n/* ; */" + when("read", `context.args.thread like "a\*;\"*"`))
	for text := range badPolicies {
		if len(text) < 1000 {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Load("p.cedar", []byte(text), catalogue)
		if err != nil {
			if !faultLines.MatchString(err.Error() + "\n") {
				t.Fatalf("a fault has no line: %v", err)
			}
			return
		}
		// Cutting the file into rules must lose none of them.
		whole, err := cedar.NewPolicyListFromBytes("", normalizeLineEnds([]byte(text)))
		if err == nil && len(whole) != len(p.rules) {
			t.Fatalf("loaded %d rules of %d", len(p.rules), len(whole))
		}
		if d, err := p.Decide(request("merge")); d.Allow && (err != nil || len(d.Rules) == 0) {
			t.Fatalf("allowed without a rule: %v", err)
		}
	})
}
