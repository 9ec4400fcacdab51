package agents

import "testing"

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
