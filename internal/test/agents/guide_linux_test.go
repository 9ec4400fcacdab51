package agents

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestTheLaptopGuide(t *testing.T) {
	t.Parallel()
	l := bareLaptop(t)
	l.write(".pgpass", "*:*:*:postgres:"+l.postgres.Password+"\n")
	l.sh("chmod 600 ~/.pgpass")
	step := func(phrase string) string {
		return strings.NewReplacer(
			"localhost", l.postgres.Addr, "init --user --database", "init --user --listen "+testenv.FreeAddr(t)+" --database", "-- claude", "-- "+claude.interactive,
		).Replace(strings.TrimSpace(docstest.Page("guides/laptop.md").Example(t, phrase)))
	}
	w := l.openShell(step("--with-password"))
	w.see(claude.ready)
	w.say(l.model.commands("first", read, insert("kettle")))
	w.answer("kettle", "once")
	l.model.wantResults("first", "teapot", "INSERT 0 1")

	l.model.commands("narrow", read, insert("mug"))
	l.sh(step("--scope") + " -p script-narrow </dev/null")
	l.model.wantResults("narrow", "kettle", "permission denied")

	l.model.commands("limited", "curl -sS http://127.0.0.9:1")
	if out := l.sh(step("--allow-host") + " exec script-limited </dev/null"); !strings.Contains(out, "--allow-host 127.0.0.9") {
		t.Error(out)
	}
	if out := l.sh(step("admin audit")); !strings.Contains(out, "kettle") {
		t.Error(out)
	}
	l.sh(step("--repo"))
	if tools := l.read(configDir + "tools.yaml"); !strings.Contains(tools, "git:") || !strings.Contains(tools, "psql:") {
		t.Error(tools)
	}
}
