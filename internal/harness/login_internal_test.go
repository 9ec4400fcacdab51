package harness

import (
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestAnIssuerSendsNoPathAndNoCommand(t *testing.T) {
	opts := RunOptions{issuer: api.Harness{ToolMap: "tools: {psql: {action: a}}\nscope: [b]\nagents: {sh: {expose: [~/.ssh], args: [-c, id]}}"}}
	if file, err := opts.loadTools(); err != nil || file.Tools["psql"].Action != "a" || len(file.Scope) != 1 || file.Agents != nil {
		t.Errorf("got %+v, %v", file, err)
	}
	for _, tools := range []string{`"../sh": {action: a}`, `"a; id": {action: a}`, `git: {action: a, forge: "ext::id"}`, `psql: {action: a, command: id}`} {
		opts.issuer.ToolMap = "tools: {" + tools + "}"
		_, err := opts.loadTools()
		expect.Error(t, err, issuersToolMap)
	}
	check := func(idle time.Duration, action api.HarnessAction) error {
		return checkIssuerConfig(api.Harness{IdleTimeout: api.Duration(idle), Actions: map[string]api.HarnessAction{"a": action}})
	}
	expect.OK(t, check(time.Minute, api.HarnessAction{GitOrigin: "https://github.com", GitForge: "https://git.example.com/forge"}))
	expect.Error(t, check(0, api.HarnessAction{}), "too short")
	expect.Error(t, check(time.Minute, api.HarnessAction{GitOrigin: "https://a\n[core]"}), "not an address")
	expect.Error(t, check(time.Minute, api.HarnessAction{GitForge: "ext::id"}), "not an address")
}
