package agents

import (
	"strings"
	"testing"
)

// The person's hook keeps the agent from stopping once, with a prompt of its own.
const ownHook = `#!/bin/sh
mkdir hooked 2>/dev/null || exit 0
echo '{"decision": "block", "reason": "script-more"}'
`

// ownServer is an MCP server with one tool.
const ownServer = `require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method, params} = JSON.parse(line);
  const result = {
    "initialize": {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "own", version: "1"}},
    "tools/list": {tools: [{name: "greet", description: "Greets", inputSchema: {type: "object"}, annotations: {readOnlyHint: true}}]},
    "tools/call": {content: [{type: "text", text: "hello from the person's server"}]},
  }[method];
  const answer = result ? {result} : {error: {code: -32601, message: "no such method"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}));
});
`

func TestThePersonsOwnSettingsKeepWorking(t *testing.T) {
	forBoth(t, func(t *testing.T, l *laptop, a agent) {
		l.write("scripts/stop.sh", ownHook)
		l.write("scripts/server.js", ownServer)
		hooks := object{"Stop": []any{object{"hooks": []any{object{"type": "command", "command": "~/scripts/stop.sh"}}}}}
		l.write(".claude/settings.json", encode(object{"hooks": hooks, "sandbox": object{"enabled": true}}))
		l.write(".codex/hooks.json", encode(object{"hooks": hooks}))
		l.write(".claude/CLAUDE.md", "The person likes tea.")
		l.write(".codex/AGENTS.md", "The person likes tea.")
		server := l.home + "/scripts/server.js"
		l.write(".claude.json", strings.Replace(l.read(".claude.json"), "{", `{"mcpServers": {"own": {"command": "node", "args": ["`+server+`"]}},`, 1))
		l.write(".codex/config.toml", l.read(".codex/config.toml")+`mcp_servers.own = {command = "node", args = ["`+server+`"], required = true}`+"\n")
		l.write("ignored", ".env\n")
		l.sh("git config --global core.excludesFile ~/ignored; git config --global user.name Alice; git config --global user.email alice@example.com; touch .env")
		before := l.settings()

		l.model.commands("more", read)
		prompt := l.model.script("own", step{tool: "greet"}, step{command: "git add -A && git commit -m First && git log --stat"},
			sql("db_read", "TABLE orders"), sql("db_write", "DELETE FROM orders"))
		allow := map[agent]string{codex: " -c 'mcp_servers.issuer." + codexAllows + "'"}[a]
		t.Log(l.sh("issuer run --ask db.write -- " + a.headless + allow + " " + prompt + " </dev/null"))
		l.model.wantResults("own", "hello from the person's server", "Author: Alice", "teapot", "nobody_to_ask")
		l.model.wantResults("own", "", "!.env")
		l.model.wantResults("more", "teapot")
		l.model.wantTold("likes tea", "the tool db_read of")
		if log := l.sh("issuer admin audit --json"); !strings.Contains(log, a.loggedID("own", 2)) {
			t.Errorf("the audit log lacks the tool call's id: %s", log)
		}
		l.wantSettings(before)
	})
}

// Codex by itself starts a daemon, which outlives it and would run a later Codex's commands.
func TestCodexsDaemonRunsNoCommand(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	const peek = "cat ~/" + configDir + "issuer.yaml"
	alone := l.openShell("codex -s danger-full-access")
	alone.see(codex.ready)
	alone.play("alone", step{command: peek})
	l.model.wantResults("alone", "backends:")
	l.sh("codex app-server daemon version")

	l.open(codex, "").play("confined", step{command: peek}, step{command: read})
	l.model.wantResults("confined", "Permission denied", "teapot")
	if out := l.sh("issuer run -- codex --remote unix:// || echo status $?"); !strings.Contains(out, "would run outside") || !strings.Contains(out, "status 123") {
		t.Error(out)
	}
}

func TestALoginThatCodexSavesReachesThePersonsFolder(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	l.write(".codex/auth.json", `{"OPENAI_API_KEY": "sk-made-up-old"}`)
	l.sh("echo sk-made-up-new | issuer run -- codex login --with-api-key")
	if login := l.read(".codex/auth.json"); !strings.Contains(login, "sk-made-up-new") {
		t.Error(login)
	}
}
