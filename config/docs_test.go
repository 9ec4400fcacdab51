package config_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/aws"
	"github.com/jitissuer/jit-issuer/backends/token"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/yamlfile"
)

var realDrivers = map[string]func() backends.Driver{
	"aws":   func() backends.Driver { return &aws.Config{} },
	"token": func() backends.Driver { return &token.Config{} },
}

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path) //nolint:gosec // A page of the docs.
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func blocks(page, language string) (text string) {
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		text += m[1]
	}
	return text
}

func TestTheExamplesInTheDocs(t *testing.T) {
	page := readPage(t, "../docs/configuration.md")
	file, rules := blocks(page, "yaml"), blocks(readPage(t, "../docs/policy.md"), "cedar")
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
	} {
		d, err := c.Policy.Decide(policy.Request{
			Principal: "corp:alice", Groups: []string{"corp:support"}, Agent: "fleet:mailbot",
			Call: want.call, Seen: strings.Fields(want.seen), Time: time.Date(2026, 3, 2, want.hour, 0, 0, 0, time.UTC),
		})
		if err != nil || d.Allow != want.allow || strings.Join(d.Rules, " ") != want.rule {
			t.Errorf("%+v: got %+v, %v", want, d, err)
		}
	}

	_, err = config.Load(write(t, strings.Replace(file, "ttl: 2m", "ttl: 900", 1), rules), config.Options{Drivers: realDrivers})
	if want := "conf/" + strings.TrimSpace(blocks(page, "text")); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	page, settings := "", yamlfile.Keys(&config.Config{})
	for _, path := range pages {
		page += readPage(t, path)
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
