package policytool

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/aws"
	"github.com/jitissuer/jit-issuer/backends/token"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// No file that this names exists, but for the policy.
const (
	testConfig = `providers:
  - {name: corp, for: principal, issuer: "urn:corp", audience: issuer, jwks_file: none.json}
  - {name: fleet, for: agent, issuer: "urn:fleet", audience: issuer, jwks_file: none.json}
aauth:
  agent_providers: [{name: acme, issuer: "https://agents.example.com"}]
  person_servers: [{name: people, issuer: "https://people.example.com"}]
backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: none}
  - {name: aws, type: aws, region: eu-west-1}
actions:
  - {name: read, backend: mail, args: [{name: n, type: int}], labels: [untrusted]}
  - {name: contacts, backend: mail, labels: [private]}
  - {name: send, backend: mail, args: [{name: to, type: string, list: true}]}
  - {name: pay, backend: mail}
  - name: report
    backend: aws
    args: [{name: key, type: path}]
    grant: {role_arn: "arn:aws:iam::111122223333:role/agent", allow: [{actions: "s3:GetObject", resources: "arn:aws:s3:::reports/{key}"}]}
`
	testPolicy = `@id("staff") permit (principal in Group::"corp:staff", action, resource) unless { context.agent == Agent::"fleet:rogue" };
@id("ask") @approval @ttl("1m") permit (principal in Group::"corp:staff", action == Action::"pay", resource);
@id("no-leak") forbid (principal, action == Action::"send", resource) when { context.seen.containsAll(["untrusted", "private"]) };
@id("hours") forbid (principal, action == Action::"report", resource) when { context.hour >= 18 || context.turn > 2 };
`
	defaults = "defaults: {principal: corp:alice, groups: [corp:staff], agent: fleet:bot}\ncases:\n"
)

func load(t *testing.T) *config.Config {
	t.Helper()
	dir := t.TempDir()
	expect.OK(t, os.WriteFile(filepath.Join(dir, "issuer.yaml"), []byte(testConfig), 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(dir, "policy.cedar"), []byte(testPolicy), 0o600))
	cfg, err := config.Load(filepath.Join(dir, "issuer.yaml"), config.Options{Drivers: map[string]func() backends.Driver{
		"aws": func() backends.Driver { return &aws.Config{} }, "token": func() backends.Driver { return &token.Config{} },
	}})
	expect.OK(t, err)
	return cfg
}

func run(t *testing.T, cfg *config.Config, text string) ([]Result, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cases.yaml")
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
	return Test(t.Context(), cfg, []string{path})
}

func TestCasesPassOrFailAsTheIssuerDecides(t *testing.T) {
	const pay = `{ask: pay, expect: approval, as: p}, `
	cases := []struct{ text, failure string }{
		{`{ask: read, args: {n: 1}, expect: allow, rule: staff, ttl: 5m}`, ""},
		{`{ask: read, args: {n: 1}, groups: [], expect: deny}`, ""},
		{`{ask: read, args: {n: 1}, agent: acme:bot, expect: allow}`, ""},
		{`{ask: read, args: {n: 1}, principal: people:bob, groups: [], expect: deny}`, ""},
		{`{ask: read, args: {n: 1}, expect: deny}`, "read n=1: expected deny, got allow for 5m0s, by rule staff"},
		{`{ask: read, args: {n: 1}, expect: allow, rule: [staff, ask]}`, "expected rule ask"},
		{`{ask: read, args: {n: 1}, expect: allow, ttl: 1m}`, "expected a ttl of 1m0s"},
		{`{ask: raed, expect: deny}`, "name any other with reason"},
		{`{ask: read, args: {n: one}, expect: deny}`, "name any other with reason"},
		{`{ask: read, args: {n: one}, expect: deny, reason: invalid_authorization_details}`, ""},
		{`{ask: contacts, scope: [], expect: deny, reason: outside_scope}`, ""},
		{`{ask: contacts, scope: [], expect: deny, reason: policy_denied}`, "expected the reason policy_denied, got deny (outside_scope)"},
		{`{ask: contacts, scope: [{type: contcats}], expect: deny}`, "scope"},
		{`{ask: report, args: {key: a}, time: 2027-03-01T18:00:00Z, expect: deny, rule: hours}`, ""},
		{`{steps: [{ask: report, args: {key: a}, expect: allow}, turn: {}, turn: {}, {ask: report, args: {key: a}, expect: deny}]}`, ""},
		{`{ask: pay, expect: allow}`, "got approval for 1m0s, by rule ask and staff"},
		{`{steps: [` + pay + `{repeat: p, expect: approval}, approve: p, {repeat: p, expect: allow, ttl: 1m}, release: p, {ask: pay, expect: approval}]}`, ""},
		{`{steps: [` + pay + `approve: p, {repeat: p, expect: allow}, {repeat: p, expect: allow}, release: p, {repeat: p, expect: deny, reason: already_used}]}`, ""},
		{`{steps: [` + pay + `refuse: p, {repeat: p, expect: deny, reason: approval_denied}]}`, ""},
		{`{steps: [` + pay + `approve: p, wait: 10m, {repeat: p, expect: deny, reason: approval_expired}]}`, ""},
		{`{steps: [` + pay + `turn: {}, approve: p]}`, "cancelled already"},
		{`{steps: [` + pay + `release: p]}`, "p has no lease"},
		{`{steps: [{ask: contacts, expect: allow, as: c}, approve: c]}`, "c is not waiting"},
		{`{seen: untrusted, steps: [{ask: send, args: {to: [a]}, expect: allow}, {ask: contacts, expect: deny, rule: no-leak}, wait: 5m, {ask: contacts, expect: allow}]}`, ""},
		{`{agent: fleet:rogue, steps: [sub_agent: {agent: fleet:bot, steps: [{ask: contacts, expect: deny}]}]}`, ""},
		{`{steps: [sub_agent: {agent: fleet:sub, steps: [{ask: contacts, expect: deny}]}]}`, "expected deny, got allow"},
	}
	text := "\ufeff" + defaults
	for _, c := range cases {
		text += "  - " + c.text + "\r\n"
	}
	results, err := run(t, load(t), text)
	expect.OK(t, err)
	for i, c := range cases {
		if got := results[i]; got.Line != i+3 || (got.Failure == "") != (c.failure == "") || !strings.Contains(got.Failure, c.failure) {
			t.Errorf("%s: got %q on line %d, want %q", c.text, got.Failure, got.Line, c.failure)
		}
	}
}

func TestAFaultyFileRunsNothing(t *testing.T) {
	cfg := load(t)
	for text, want := range map[string]string{
		"":                                      "cases.yaml:1: cases: there are none",
		"cases: [{ask: pay, expect: deny}]":     "principal: is missing",
		"- {ask: pay, expect: alow}":            `cases.yaml:3: cases[0].expect: "alow" is not an outcome`,
		"- {ask: pay, expcet: deny}":            "expcet: is not a known key",
		"- {ask: pay}":                          "expect: is missing",
		"- {name: nothing}":                     "needs either ask",
		"- {ask: pay, expect: deny, rule: []}":  "rule: is empty",
		"- {ask: pay, expect: deny, ttl: 1m}":   "does not go with",
		"- {ask: pay, expect: deny, time: now}": "time:",
		"- {steps: [turn: {}]}":                 "could not fail",
		"- {steps: [release: x]}":               "no earlier ask",
		"- {steps: [{ask: pay, wait: 1s}]}":     "exactly one of",
		"- {steps: [{wait: 1s, expect: deny}]}": "goes only with ask or repeat",
		"- {steps: [sub_agent: {agent: bot}]}":  "lacks a provider",

		"- {ask: pay, expect: deny, agent: corp:bot}":              "not a provider for: agent",
		"- {ask: pay, expect: deny, groups: [staff]}":              "lacks a provider",
		"- {expect: deny, steps: [{ask: pay, expect: approval}]}":  "belongs in a step",
		"- {ask: pay, expect: deny, time: '1969-01-01T00:00:00Z'}": "out of range",
	} {
		if strings.HasPrefix(text, "- ") {
			text = defaults + text
		}
		if results, err := run(t, cfg, text); err == nil || results != nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestExplain(t *testing.T) {
	cfg := load(t)
	explain := func(change func(*Request), action string, args ...string) string {
		req := Request{Who: Who{Principal: "corp:alice", Groups: []string{"corp:staff"}, Agent: "fleet:bot"}, Action: action, Args: args, Turn: 1, Time: defaultTime}
		if change != nil {
			change(&req)
		}
		e, err := Explain(t.Context(), cfg, req)
		if err != nil {
			return "error: " + err.Error()
		}
		text, err := json.Marshal(e)
		expect.OK(t, err)
		return string(text)
	}
	for _, c := range [][2]string{
		{explain(nil, "report", "key=q1.pdf"), `"Resource":["arn:aws:s3:::reports/q1.pdf"],"Condition":{"DateLessThan":{"aws:CurrentTime":["2026-01-05T12:05:00Z"]}}},{"Effect":"Deny"`},
		{explain(func(r *Request) { r.TTL = 90 * time.Second }, "report", "key=a"), "12:01:30Z"},
		{explain(func(r *Request) { r.Turn = 3 }, "report", "key=a"), `"rules":["hours"],"rule_texts":{"hours":"@id(\"hours\")\nforbid`},
		{explain(nil, "pay"), `"verdict":"approval","rules":["ask","staff"],"ttl":"1m0s"`},
		{explain(nil, "pay"), `"grant":{"audience":"https://mail.example.com"`},
		{explain(nil, "send", "to=b", "to=a"), `{"to":["a","b"]}},"verdict":"allow"`},
		{explain(func(r *Request) { r.Seen = []string{"untrusted", "private"} }, "send", "to=a"), `"rules":["no-leak"]`},
		{explain(func(r *Request) { r.Parents = []string{"fleet:rogue"} }, "contacts"), "No rule of the policy permits"},
		{explain(nil, "read", "n=1", "n=2"), "error: n is given twice"},
		{explain(nil, "read", "1"), "write NAME=VALUE"},
		{explain(nil, "read"), "error: "},
		{explain(func(r *Request) { r.Agent = "bot" }, "contacts"), "error: agent:"},
	} {
		if !strings.Contains(c[0], c[1]) {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestReplayListsEachChangedCallOnce(t *testing.T) {
	var export strings.Builder
	add := func(id, action, verdict string, change func(*audit.Record)) {
		r := audit.Record{
			Time: defaultTime, Event: audit.Denied, Principal: "corp:alice", Groups: []string{"corp:staff"}, Agent: "fleet:bot", Session: "s", Turn: 1,
			CallID: id, Action: action, Policy: verdict, Args: map[string]binding.Args{"send": {"to": []any{"a"}}, "report": {"key": "a"}}[action],
		}
		if change != nil {
			change(&r)
		}
		line, err := json.Marshal(map[string]any{"record": r})
		expect.OK(t, err)
		fmt.Fprintf(&export, "%s\r\n", line)
	}
	add("same", "contacts", allow, nil)
	add("same", "contacts", allow, nil)
	add("asks", "pay", allow, nil)
	add("asks", "pay", allow, nil)
	add("opens", "contacts", deny, nil)
	add("later", "send", allow, nil)
	add("later", "send", allow, func(r *audit.Record) { r.Seen = []string{"private", "untrusted"} })
	add("child", "contacts", allow, func(r *audit.Record) { r.Parents = []string{"fleet:rogue"} })
	add("night", "report", allow, func(r *audit.Record) { r.Time = r.Time.Add(7 * time.Hour) })
	add("gone", "removed", allow, nil)
	add("old", "pay", allow, func(r *audit.Record) { r.Time = r.Time.Add(-time.Hour) })
	add("unasked", "pay", "", nil)

	var got []string
	r := &Replay{Config: load(t), Since: defaultTime, Report: func(c Change) error {
		got = append(got, c.CallID+" "+c.Now.Verdict)
		return nil
	}}
	err := r.AddExport("log", strings.NewReader("\ufeff{\"checkpoint\":\"x\"}\n{\"torn\n\n"+export.String()+"{\"damaged\":\"x\"}"))
	if err == nil || !strings.Contains(err.Error(), "log:2: not a line of issuer audit export (2 in all)") {
		t.Errorf("the unreadable lines gave %v", err)
	}
	if want := "asks approval, opens allow, later deny, child deny, night deny, gone deny"; strings.Join(got, ", ") != want || r.Summary != (Summary{7, 6, 1}) {
		t.Errorf("got %v and %+v, want %s", got, r.Summary, want)
	}
	if r.AddExport("log", strings.NewReader("")) == nil {
		t.Error("an empty file was taken")
	}
}
