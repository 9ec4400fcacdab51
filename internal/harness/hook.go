package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

const (
	// maxEventBytes leaves room for a prompt with files pasted in.
	maxEventBytes = 32 << 20
	maxRefBytes   = 200
	// hookCommand is found on the PATH that a run sets. Outside one it does nothing, even without issuer installed.
	hookCommand = `if [ -n "$` + BrokerVar + `" ]; then issuer hook; fi`
	// backgroundReport starts the prompt that Claude Code sends itself when background work ends.
	backgroundReport = "<task-notification>"
)

// hookEvent has the members that Claude Code and Codex send.
type hookEvent struct {
	Name       string `json:"hook_event_name"`
	Folder     string `json:"cwd"`
	SubAgent   string `json:"agent_id"`
	Source     string `json:"source"`
	Prompt     string `json:"prompt"`
	PromptID   string `json:"prompt_id"`
	TurnID     string `json:"turn_id"`
	Background []any  `json:"background_tasks"`
	ToolCallID string `json:"tool_use_id"`
	// These differ from tool to tool.
	Input    any `json:"tool_input"`
	Response any `json:"tool_response"`
	Error    any `json:"error"`
}

// Hook reads one event of Claude Code or Codex, and tells the broker. What it writes is for the model. It never allows,
// blocks or rewrites anything, since that would change the user's own rules.
func Hook(ctx context.Context, in io.Reader, out io.Writer) error {
	var event hookEvent
	if json.NewDecoder(io.LimitReader(in, maxEventBytes)).Decode(&event) != nil {
		return fmt.Errorf("a hook reads one JSON object of up to %d MiB on standard input", maxEventBytes>>20)
	}
	if brokerFolder() == "" {
		return nil
	}
	b := brokerClient()
	switch name := event.Name; {
	case name == "PreToolUse":
		input, _ := event.Input.(map[string]any)
		if command, ok := input["command"].(string); ok {
			return b.ToolCall(ctx, refOf(event.ToolCallID), command)
		}
	case name == "PostToolUse" || name == "PostToolUseFailure":
		if hints := strings.Join(explainRefusals(textOf(event.Response)+textOf(event.Error), event.Folder), "\n"); hints != "" {
			return event.reply(out, hints, hints)
		}
	case event.SubAgent != "": // Its start and stop are not those of the turn.
	case name == "SessionStart":
		if event.Source == "clear" {
			if err := b.Stop(ctx); err != nil {
				return err
			}
		}
		offers, err := b.Offers(ctx)
		if err != nil {
			return err
		}
		return event.reply(out, briefing+describeOffers(offers), "")
	case name == "UserPromptSubmit" && !strings.HasPrefix(event.Prompt, backgroundReport):
		return b.Prompt(ctx, refOf(cmp.Or(event.PromptID, event.TurnID)))
	case name == "Stop" && len(event.Background) == 0, name == "StopFailure", name == "SessionEnd":
		return b.Stop(ctx)
	case name == "Interrupt":
		return b.Interrupt(ctx)
	}
	return nil
}

// reply answers the event with a text for the model, and one for the person, which may be empty.
func (e hookEvent) reply(out io.Writer, model, person string) error {
	answer := map[string]any{"hookSpecificOutput": map[string]string{"hookEventName": e.Name, "additionalContext": model}}
	if person != "" {
		answer["systemMessage"] = person
	}
	return json.NewEncoder(out).Encode(answer)
}

// refOf returns an id of the agent's as the issuer takes it, or "" if it is too long to be one.
func refOf(id string) string {
	if id = printable.Line(id); len(id) > maxRefBytes {
		return ""
	}
	return id
}

// textOf returns a tool's output, which is a text or an object of texts.
func textOf(output any) string {
	object, _ := output.(map[string]any)
	var text string
	for _, part := range []any{output, object["stdout"], object["stderr"]} {
		if part, ok := part.(string); ok {
			text += part + "\n"
		}
	}
	return text
}

// HookSettings returns the settings that make an agent, claude or codex, call [Hook] when it is started without its
// profile.
func HookSettings(agent string) (any, error) {
	events := map[string][]string{
		"claude": {"SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "StopFailure", "SessionEnd"},
		"codex":  {"SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "Interrupt"},
	}[agent]
	if events == nil {
		return nil, errors.New("name the agent: claude or codex")
	}
	hooks := map[string]any{}
	for _, event := range events {
		hooks[event] = []any{map[string]any{"hooks": []any{map[string]string{"type": "command", "command": hookCommand}}}}
	}
	return map[string]any{"hooks": hooks}, nil
}
