package agents

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// step is one reply of the model. The zero step is its last, a text.
type step struct {
	// command is for the agent's shell. With background set, the agent does not wait for it.
	command    string
	background bool
	// subAgent is a prompt to hand on, and tool is called with input at an MCP server, which is own by default.
	subAgent, server, tool string
	input                  object
	// fail answers with an error, and hang not at all.
	fail, hang bool
}

func (s step) toolCall() (name string, input object) {
	if s.input == nil {
		s.input = object{}
	}
	return "mcp__" + cmp.Or(s.server, "own") + "__" + s.tool, s.input
}

// model plays scripts. A prompt names one, and the ids of the calls so far say which step is next.
type model struct {
	t   *testing.T
	URL string

	mu       sync.Mutex
	scripts  map[string][]step
	results  map[string]string
	finished map[string]bool
	latest   string
}

var scriptName = regexp.MustCompile(`script-(\w+)`)

func startModel(t *testing.T) *model {
	m := &model{t: t, scripts: map[string][]step{}, results: map[string]string{}, finished: map[string]bool{}}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, writeAnthropic) })
	routes.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, writeOpenAI) })
	server := httptest.NewServer(routes)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	m.URL = server.URL
	return m
}

// script returns the prompt that makes the model take the steps.
func (m *model) script(name string, steps ...step) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.scripts[name] = steps
	return "script-" + name
}

// commands is script for steps that are all commands.
func (m *model) commands(name string, commands ...string) string {
	var steps []step
	for _, command := range commands {
		steps = append(steps, step{command: command})
	}
	return m.script(name, steps...)
}

func callID(script string, i int) string { return fmt.Sprintf("call_%s_%d", script, i) }

// item is a message or a part of one, in either API.
type item struct {
	Type, Role, Text string
	ToolUseID        string `json:"tool_use_id"`
	CallID           string `json:"call_id"`
	Content, Output  json.RawMessage
}

// textIn returns the text of a content, which is a string or a list of parts, and the parts that are no text.
func textIn(content json.RawMessage) (text string, others []item) {
	var parts []item
	if json.Unmarshal(content, &text) != nil {
		_ = json.Unmarshal(content, &parts)
	}
	for _, part := range parts {
		text += part.Text + "\n"
		if part.ToolUseID != "" {
			others = append(others, part)
		}
	}
	return text, others
}

func (m *model) serve(w http.ResponseWriter, r *http.Request, write func(event func(string, object), id string, s step, text string)) {
	body, _ := io.ReadAll(r.Body)
	id, s, text := m.next(body)
	switch {
	case s.hang:
		<-r.Context().Done()
	case s.fail:
		http.Error(w, `{"type": "error", "error": {"type": "invalid_request_error", "message": "scripted failure"}}`, http.StatusBadRequest)
	default:
		w.Header().Set("Content-Type", "text/event-stream")
		write(func(kind string, data object) {
			data["type"] = kind
			_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, encode(data))
		}, id, s, text)
	}
}

func (m *model) next(body []byte) (id string, s step, text string) {
	var request struct {
		Tools           []any
		Messages, Input []item
		// Codex asks for a conversation's title in a Format.
		Text struct{ Format any }
	}
	if json.Unmarshal(body, &request) != nil || request.Text.Format != nil || len(request.Tools)+len(request.Input) == 0 {
		return "", step{}, "ok"
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest = string(body)
	name := ""
	for _, message := range append(request.Messages, request.Input...) {
		text, results := textIn(message.Content)
		for _, result := range results {
			m.results[result.ToolUseID], _ = textIn(result.Content)
		}
		if message.Type == "custom_tool_call_output" {
			m.results[message.CallID], _ = textIn(message.Output)
		}
		if all := scriptName.FindAllStringSubmatch(text, -1); all != nil && message.Role == "user" {
			name = all[len(all)-1][1]
		}
	}
	for i, s := range m.scripts[name] {
		if _, done := m.results[callID(name, i)]; !done {
			m.finished[name] = s.fail || s.hang
			return callID(name, i), s, ""
		}
	}
	m.finished[name] = true
	return "", step{}, "finished " + name
}

type object = map[string]any

func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func writeAnthropic(event func(string, object), id string, s step, text string) {
	block, delta, reason := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": text}, "end_turn"
	if id != "" {
		tool, input := "Bash", object{"command": s.command, "run_in_background": s.background}
		switch {
		case s.subAgent != "":
			tool, input = "Agent", object{"description": "help", "prompt": s.subAgent, "subagent_type": "general-purpose"}
		case s.tool != "":
			tool, input = s.toolCall()
		}
		block = object{"type": "tool_use", "id": id, "name": tool, "input": object{}}
		delta, reason = object{"type": "input_json_delta", "partial_json": encode(input)}, "tool_use"
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	event("message_start", object{"message": object{"id": "msg_" + id + strings.ReplaceAll(text, " ", "_"), "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}})
	event("content_block_start", object{"index": 0, "content_block": block})
	event("content_block_delta", object{"index": 0, "delta": delta})
	event("content_block_stop", object{"index": 0})
	event("message_delta", object{"delta": object{"stop_reason": reason}, "usage": usage})
	event("message_stop", object{})
}

func writeOpenAI(event func(string, object), id string, s step, text string) {
	output := object{"type": "message", "role": "assistant", "content": []any{object{"type": "output_text", "text": text}}}
	if id != "" {
		// Codex's default model calls its tools from JavaScript.
		wait := map[bool]int{false: 30000, true: 250}[s.background]
		call := "(await tools.exec_command(" + encode(object{"cmd": s.command, "yield_time_ms": wait}) + ")).output"
		if s.tool != "" {
			tool, input := s.toolCall()
			call = "JSON.stringify(await tools." + tool + "(" + encode(input) + "))"
		}
		output = object{"type": "custom_tool_call", "call_id": id, "name": "exec", "input": "// @exec: {\"yield_time_ms\": 60000}\ntext(" + call + ")"}
	}
	event("response.created", object{"response": object{"id": "response"}})
	event("response.output_item.done", object{"item": output})
	event("response.completed", object{"response": object{"id": "response", "usage": object{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}})
}

// await returns once the model has been asked for a script's last step.
func (m *model) await(script string) {
	m.t.Helper()
	testenv.Eventually(m.t, "the end of script "+script, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !m.finished[script] {
			return fmt.Errorf("the results are %q", m.results)
		}
		return nil
	})
}

// wantResults requires each step of a finished script to have given its phrase. One that starts with ! must be missing.
func (m *model) wantResults(script string, phrases ...string) {
	m.t.Helper()
	m.await(script)
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, phrase := range phrases {
		phrase, missing := strings.CutPrefix(phrase, "!")
		if got := m.results[callID(script, i)]; strings.Contains(got, phrase) == missing {
			m.t.Errorf("step %d of %s, %+v, gave %q; want %q", i, script, m.scripts[script][i], got, phrases[i])
		}
	}
}

// told returns an error unless the latest request holds each phrase.
func (m *model) told(phrases ...string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, phrase := range phrases {
		if !strings.Contains(m.latest, phrase) {
			return fmt.Errorf("the model was not told %q", phrase)
		}
	}
	return nil
}

func (m *model) wantTold(phrases ...string) {
	m.t.Helper()
	testenv.Eventually(m.t, "a request", func() error { return m.told(phrases...) })
}
