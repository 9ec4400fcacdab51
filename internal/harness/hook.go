package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

const (
	// maxEventBytes leaves room for a prompt with files pasted in.
	maxEventBytes = 32 << 20
	maxRefBytes   = 200
	// hookCommand is found on the PATH that a run sets. Outside one it does nothing, even without issuer installed.
	hookCommand = `if [ -n "$` + BrokerVar + `" ]; then issuer hook; fi`
)

// Hook reads one event of Claude Code or Codex: a prompt opens a turn, and a stop ends
// it. It writes nothing, since a hook's output can reach the model.
func Hook(ctx context.Context, in io.Reader) error {
	var event struct {
		Name     string `json:"hook_event_name"`
		Session  string `json:"session_id"`
		PromptID string `json:"prompt_id"`
		TurnID   string `json:"turn_id"`
		SubAgent string `json:"agent_id"`
	}
	if json.NewDecoder(io.LimitReader(in, maxEventBytes)).Decode(&event) != nil {
		return fmt.Errorf("a hook reads one JSON object of up to %d MiB on standard input", maxEventBytes>>20)
	}
	switch {
	case brokerFolder() == "" || event.SubAgent != "":
	case event.Name == "UserPromptSubmit":
		ref := printable.Line(cmp.Or(event.PromptID, event.TurnID))
		if len(ref) > maxRefBytes {
			ref = ""
		}
		return brokerClient().OpenTurn(ctx, event.Session, ref)
	case event.Name == "Stop" || event.Name == "SessionEnd":
		return brokerClient().EndTurn(ctx, event.Session)
	}
	return nil
}

// HookSettings returns the settings that make an agent, claude or codex, call [Hook].
func HookSettings(agent string) (any, error) {
	events := map[string][]string{"claude": {"UserPromptSubmit", "Stop", "SessionEnd"}, "codex": {"UserPromptSubmit", "Stop"}}[agent]
	if events == nil {
		return nil, errors.New("name the agent: claude or codex")
	}
	hooks := map[string]any{}
	for _, event := range events {
		hooks[event] = []any{map[string]any{"hooks": []any{map[string]string{"type": "command", "command": hookCommand}}}}
	}
	return map[string]any{"hooks": hooks}, nil
}
