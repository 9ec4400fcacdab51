package terminal

import (
	"slices"
	"time"
)

const (
	// typingPause is how long after a key for the agent a question waits, so that it does not cut into a sentence.
	typingPause = time.Second
	// refusalPause is how long the person has the keyboard after a question that got no yes. So a flood of questions
	// cannot lock them out, and one question cannot be swapped for another while they read it.
	refusalPause = 3 * time.Second
)

// overlay is a question or a link that covers the agent's screen, or waits to. Its channel is closed if the terminal goes.
type overlay struct {
	prompt
	answer chan Answer
	// link is set, in place of the prompt's question, by a call of ShowLink.
	link string
}

// questions is the part of a Relay that decides who gets the screen and the keys.
type questions struct {
	queue []*overlay
	// shown is the first of the queue while that is on the screen.
	shown     *overlay
	notBefore time.Time
	// draft is roughly how much the person has typed for the agent since their last message.
	draft int
	// pasteForAgent says that the latest paste began while no question was shown.
	pasteForAgent bool
}

// showNext shows the next question, or returns a channel that says when to try again. That is nil if there is no need.
func (r *Relay) showNext() <-chan time.Time {
	if r.shown != nil || len(r.queue) == 0 {
		return nil
	}
	if wait := time.Until(r.notBefore); wait > 0 {
		return time.After(wait)
	}
	r.shown = r.queue[0]
	r.shown.reset()
	r.draw(r.screen.cover() + clearScreen + "\a")
	return nil
}

// draw writes first and then the question, if one is shown.
func (r *Relay) draw(first string) {
	if r.shown != nil {
		r.write(first + r.shown.paint(r.person.size()))
	}
}

// hide gives the screen back to the agent. The question stays in the queue.
func (r *Relay) hide() {
	if r.shown == nil {
		return
	}
	r.write(r.screen.uncover())
	if r.screen.alternate {
		// Many programs redraw only if the size has really changed.
		r.resize(1)
		r.redrawn = time.After(redrawWait)
	}
	r.shown = nil
	r.show(string(r.held))
	r.held = nil
}

// remove takes an overlay off the queue, and off the screen if it is shown.
func (r *Relay) remove(asked *overlay, answer Answer) {
	if asked == r.shown {
		r.hide()
		if answer == No {
			r.pause(refusalPause)
		}
	}
	r.queue = slices.DeleteFunc(r.queue, func(other *overlay) bool { return other == asked })
}

func (r *Relay) failQuestions() {
	for _, asked := range r.queue {
		close(asked.answer)
	}
	r.queue = nil
}

// pause keeps the next question from being shown for at least d.
func (r *Relay) pause(d time.Duration) {
	if until := time.Now().Add(d); until.After(r.notBefore) {
		r.notBefore = until
	}
}

// route gives each key to the question or to the agent.
func (r *Relay) route(keys []key) {
	changed := false
	for _, k := range keys {
		if k.kind == pasteStart {
			r.pasteForAgent = r.shown == nil
		}
		switch {
		case k.kind == pasted && !r.pasteForAgent:
		case r.shown == nil, k.kind == pasted, k.kind == report: // The agent may be waiting for a report.
			r.forward(k)
		case k.kind != keyOther:
			changed = true
			asked := r.shown
			if answer, settled := asked.press(k); settled {
				r.remove(asked, answer)
				asked.answer <- answer
			}
		}
	}
	if changed {
		r.draw("")
	}
}

// forward queues a key for the agent, and reports a message or an interruption first.
func (r *Relay) forward(k key) {
	switch k.kind {
	case keyText, pasted:
		r.draft++
		r.pause(typingPause)
	case keyBackspace:
		r.draft = max(r.draft-1, 0)
		r.pause(typingPause)
	case keyEnter:
		if r.draft > 0 {
			r.OnMessage()
		}
		r.draft = 0
	case keyCtrlC:
		r.draft = 0
		r.OnInterrupt()
	case keyEscape:
		r.OnInterrupt()
	}
	if len(r.toAgent) < maxHeld {
		r.toAgent = append(r.toAgent, k.raw...)
	}
}
