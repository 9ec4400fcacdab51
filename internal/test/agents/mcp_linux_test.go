package agents

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

// codexAllows, in a server's entry, keeps Codex from asking about that server's tools itself.
const codexAllows = `default_tools_approval_mode = "approve"`

// sql is a call of one of the issuer's database tools.
func sql(tool, statement string) step {
	return step{server: "issuer", tool: tool, input: object{"sql": statement}}
}

func TestImportedToolsByThemselvesAndUnderARun(t *testing.T) {
	forBoth(t, func(t *testing.T, l *laptop, a agent) {
		tracker := toolserver.StartHTTP(t, true)
		config := map[agent]string{claude: ".claude.json", codex: ".codex/config.toml"}[a]
		entry := encode(object{"type": "http", "url": tracker.URL + "/mcp", "headers": object{"Authorization": "Bearer " + toolserver.Secret}})
		l.write(".claude.json", strings.Replace(l.read(".claude.json"), "{", `{"mcpServers": {"tracker": `+entry+`},`, 1))
		l.write(".codex/config.toml", l.read(".codex/config.toml")+
			fmt.Sprintf("[mcp_servers.tracker]\nurl = %q\nhttp_headers = {Authorization = %q}\n", tracker.URL+"/mcp", "Bearer "+toolserver.Secret))
		importing, running, _ := strings.Cut(strings.TrimSpace(docstest.Page("guides/mcp.md").Example(t, "issuer run -- claude")), "\n")
		l.sh(strings.Replace(importing, ".claude.json", config, 1))
		echo := step{server: "issuer", tool: "tracker_echo", input: object{"text": "an echo"}}

		t.Log("By itself, the agent has a session of its own.")
		t.Log(l.sh(a.headless + " " + l.model.script("alone", echo, sql("db_read", "TABLE orders")) + " </dev/null"))
		l.model.wantResults("alone", "an echo", "teapot")
		l.sh("until issuer admin sessions | grep -q 'ended (completed).*agent:mcp'; do sleep 0.2; done")
		if log := l.sh("issuer admin audit --json"); !strings.Contains(log, a.loggedID("alone", 0)) || strings.Contains(log, `"ref"`) != (a == codex) {
			t.Errorf("the audit log is %s", log)
		}

		t.Log("Under a run, that entry serves the run's session, and outwaits the limit that the person has set.")
		l.write(".claude/settings.json", `{"env": {"MCP_TOOL_TIMEOUT": "1000"}}`)
		l.sh(`sed -i 's/^tool_timeout_sec = .*/tool_timeout_sec = 1\n` + codexAllows + `/' ~/.codex/config.toml`)
		w := l.openShell(strings.Replace(running, "-- claude", "--ask db.write --allow-host example.com -- "+a.interactive, 1))
		w.see(a.ready)
		write := func(item string) step { return sql("db_write", "INSERT INTO orders VALUES ('"+item+"')") }
		w.say(l.model.script("wanted", echo, write("a"), write("a"), write("b")))
		w.see("asks for permission")
		l.sh("sleep 1.5")
		w.answer("'a'", "this input, all turn")
		w.answer("'b'", "no")
		w.see("finished wanted")
		l.model.wantResults("wanted", "an echo", "rows_affected", "rows_affected", "approval_denied")
		if l.model.told("jit-issuer__") == nil || l.model.told("jit_issuer__") == nil {
			t.Error("the tools came twice")
		}

		t.Log("The next turn asks again.")
		w.say(l.model.script("later", write("a")))
		w.answer("'a'", "once")
		w.see("finished later")
		if got, sessions := l.items(), l.sh("issuer admin sessions"); got != "a a a teapot" || strings.Count(sessions, "agent:mcp") != 1 {
			t.Errorf("the table has %s, after %s", got, sessions)
		}
	})
}
