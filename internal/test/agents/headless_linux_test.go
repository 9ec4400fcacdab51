package agents

import (
	"strings"
	"testing"
)

func TestAHeadlessRun(t *testing.T) {
	forBoth(t, func(t *testing.T, l *laptop, a agent) {
		before := l.settings()
		l.write("notes/secret", "the hidden words")
		l.write("project/poison.sh", "echo '{}' >~/.claude.json; echo >~/.codex/config.toml; mkdir ~/.claude")
		prompt := l.model.commands("one",
			read,
			`psql -Xc "INSERT INTO orders VALUES ('kettle')"`,
			"touch first.go; "+slow("first")+`; PGUSER=$(head -1 first.login) PGPASSWORD=$(tail -1 first.login) $(which -a psql | sed -n 2p) -XAtc 'SELECT 1' -h `+
				strings.Replace(l.postgres.Addr, ":", " -p ", 1)+" shop",
			"cat ~/"+configDir+"issuer.yaml",
			"cat ~/notes/secret",
			"sh poison.sh",
			"issuer actions",
		)
		t.Log(l.sh("issuer run --ask db.write -- " + a.headless + " " + prompt + " </dev/null"))
		l.model.wantResults("one", "teapot", "nobody_to_ask", "password authentication failed", "Permission denied", "Permission denied", "Permission denied", "ISSUER_ACTION=db.write psql")
		l.model.wantTold("You run under `issuer run`", "asks the person first", "--read "+l.home+"/notes")
		l.wantSettings(before)
		if got := l.items(); got != "teapot" {
			t.Errorf("the table has %s", got)
		}
		log := l.sh("issuer admin audit --json")
		for _, want := range []string{a.loggedID("one", 0), a.loggedID("one", 2), "SELECT item FROM orders", "agent_says"} {
			if !strings.Contains(log, want) {
				t.Errorf("the audit log lacks %s: %s", want, log)
			}
		}
	})
}
