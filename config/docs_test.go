package config_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/aws"
	"github.com/jitissuer/jit-issuer/backends/token"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
)

var realDrivers = map[string]func() backends.Driver{
	"aws":   func() backends.Driver { return &aws.Config{} },
	"token": func() backends.Driver { return &token.Config{} },
}

func TestTheExamplesInTheDocs(t *testing.T) {
	const manual = docstest.Page("reference/configuration.md")
	file := strings.Join(manual.Examples(t, "yaml"), "")
	rules := strings.Join(docstest.Page("reference/policy.md").Examples(t, "cedar"), "")
	if err := checkSchema(t, realDrivers, file); err != nil {
		t.Error(err)
	}
	c, err := config.Load(write(t, file, rules), config.Options{Drivers: realDrivers})
	if err != nil || c.Policy.Warnings() != nil {
		t.Fatal(err, c)
	}

	forward := func(to string) binding.Call {
		return binding.Call{Type: "thread.forward", Args: binding.Args{"thread": "1", "to": []any{to}}}
	}
	report := func(key string) binding.Call { return binding.Call{Type: "report.get", Args: binding.Args{"key": key}} }
	invoices := func(region string) binding.Call {
		return binding.Call{Type: "invoices.read", Args: binding.Args{"tenant": int64(42), "region": region}}
	}
	for _, want := range []struct {
		call  binding.Call
		seen  string
		hour  int
		allow bool
		rule  string
	}{
		{report("q1.pdf"), "", 8, true, "support-reads"},
		{report("q1.pdf"), "", 18, false, "office-hours"},
		{report("payroll/q1.pdf"), "", 8, false, "no-payroll"},
		{forward("legal@example.com"), "untrusted", 8, true, "forward-to-desks"},
		{forward("legal@example.com"), "untrusted private", 8, false, "no-leaks"},
		{forward("someone@example.org"), "", 8, false, ""},
		{invoices("eu"), "", 8, true, "own-regions"},
		{invoices("us"), "", 8, false, ""},
	} {
		d, err := c.Policy.Decide(policy.Request{
			Principal: "corp:alice", Groups: []string{"corp:support"}, Agent: "fleet:mailbot",
			Claims: binding.Args{"tenant": int64(42), "regions": []any{"eu"}},
			Call:   want.call, Seen: strings.Fields(want.seen), Time: time.Date(2026, 3, 2, want.hour, 0, 0, 0, time.UTC),
		})
		if err != nil || d.Allow != want.allow || strings.Join(d.Rules, " ") != want.rule {
			t.Errorf("%+v: got %+v, %v", want, d, err)
		}
	}

	suspended := policy.Request{Claims: binding.Args{"tenant": int64(13), "regions": []any{"eu"}}, Call: invoices("eu")}
	if d, err := c.Policy.Decide(suspended); err != nil || d.Allow || strings.Join(d.Rules, " ") != "suspended" {
		t.Errorf("a suspended tenant got %+v, %v", d, err)
	}
	if schema := c.Catalogue["invoices.read"].Schema(); len(schema["properties"].(map[string]any)) != 1 || !slices.Equal(schema["required"].([]string), []string{"region"}) {
		t.Errorf("the agent is asked for %v", schema)
	}

	_, err = config.Load(write(t, strings.Replace(file, "ttl: 2m", "ttl: 900", 1), rules), config.Options{Drivers: realDrivers})
	if want := "conf/" + strings.TrimSpace(manual.Examples(t, "text")[0]); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, settings := "", yamlfile.Keys(&config.Config{})
	for _, p := range docstest.Pages(t) {
		page += p.Text(t)
	}
	for _, s := range settings {
		if s.Doc == "" || !strings.Contains(page, "| `"+s.Name+"` |") {
			t.Errorf("%s needs a doc tag, and a row in a table of the docs", s.Name)
		}
	}
	if len(settings) == 0 {
		t.Error("there are no settings")
	}
}
