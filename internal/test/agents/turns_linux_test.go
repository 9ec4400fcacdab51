package agents

import (
	"strings"
	"testing"
)

func TestTurnsFollowTheAgent(t *testing.T) {
	forBoth(t, func(t *testing.T, l *laptop, a agent) {
		w := l.open(a, "")

		t.Log("A message that is typed while it works ends nothing, and the answer's end does.")
		w.say(l.model.commands("typed", shared("a"), slow("b")))
		l.wantAlive("b")
		w.say("and one more thing")
		l.wantAlive("a")
		l.finish("b")
		w.see("finished typed")
		l.model.wantTold("and one more thing")
		l.awaitDeath("a")
		l.awaitDeath("b")

		t.Log("A command in the background outlives the answer, and the next.")
		w.play("background", step{command: slow("c"), background: true})
		l.wantAlive("c")
		w.play("next", step{command: read})
		l.model.wantResults("next", "teapot")
		l.finish("c")
		l.awaitDeath("c")

		for i, key := range []string{"Escape", "C-c"} {
			t.Log(key, "ends a running command's lease.")
			name := []string{"d", "e"}[i]
			w.say(l.model.commands(name, slow(name)))
			l.wantAlive(name)
			w.press(key)
			l.awaitDeath(name)
			w.see(`(?is)script-` + name + `\b.*interrupted`)
		}

		t.Log("Turns still end after /clear, and the model is told its actions again.")
		w.say("/clear")
		w.awaitClear("script-e")
		w.play("cleared", step{command: shared("f")})
		l.model.wantTold("You run under `issuer run`")
		l.awaitDeath("f")

		t.Log("The person's own command works between prompts.")
		w.say("!touch g.go; " + slow("g"))
		l.finish("g")
		l.awaitDeath("g")

		t.Log("An error of the API ends the turn.")
		w.say(l.model.script("error", step{command: slow("h")}, step{command: shared("i")}, step{fail: true}))
		l.finish("h")
		w.see("scripted failure")
		l.awaitDeath("h")
		if a == claude { // Codex tells of no error, so a shared lease lasts until the next prompt.
			l.awaitDeath("i")
		}
		w.say(l.model.commands("after", slow("j")))
		l.wantAlive("j")
		l.awaitDeath("i")
	})
}

func TestClaudeCodesBackgroundWorkStaysInItsTurn(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	w := l.open(claude, "")
	first, second := l.model.commands("first", slow("a"), read), l.model.commands("second", slow("b"), read)
	w.play("parent", step{command: shared("c")}, step{subAgent: first}, step{subAgent: second})
	l.wantAlive("a")
	l.wantAlive("b")
	l.finish("a")
	l.model.wantResults("first", "teapot", "teapot")
	l.model.wantTold("task-notification")
	l.wantAlive("c")
	l.finish("b")
	l.model.wantResults("second", "teapot", "teapot")
	l.awaitDeath("c")
}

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
		prompt := l.model.script("own", step{tool: "greet"}, step{command: "git add -A && git commit -m First && git log --stat"})
		t.Log(l.sh("issuer run -- " + a.headless + " " + prompt + " </dev/null"))
		l.model.wantResults("own", "hello from the person's server", "Author: Alice")
		l.model.wantResults("own", "", "!.env")
		l.model.wantResults("more", "teapot")
		l.model.wantTold("likes tea")
		l.wantSettings(before)
	})
}

// Codex by itself starts a daemon, which outlives it and would run a later Codex's commands.
func TestCodexsDaemonRunsNoCommand(t *testing.T) {
	t.Parallel()
	l := newLaptop(t)
	const peek = "cat ~/" + configDir + "issuer.yaml"
	t.Cleanup(func() { l.sh("codex app-server daemon stop") })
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
