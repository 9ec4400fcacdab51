package store_test

import (
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestAnOlderReplicaFindsNoGrantInTheApprovalOfAToolCall(t *testing.T) {
	const grant = `{"role":"orders-read"}`
	for _, tool := range []store.ToolCall{{}, {Name: "orders_read", Input: `{"sql":"SELECT 1"}`, InputHash: "ab"}} {
		written := store.Approval{ID: "a1", Agents: []string{"fleet:bot"}, Grant: []byte(grant), Tool: tool}
		text, err := json.Marshal(&written)
		expect.OK(t, err)
		read := store.Approval{ID: "a1"}
		expect.OK(t, json.Unmarshal(text, &read))
		if diff := cmp.Diff(written, read); diff != "" {
			t.Error(diff)
		}
		var older struct {
			Grant any `json:"grant"`
		}
		expect.OK(t, json.Unmarshal(text, &older))
		if _, found := older.Grant.(map[string]any); found != (tool.Name == "") {
			t.Errorf("with the tool %q, the grant is stored as %v", tool.Name, older.Grant)
		}
	}
}
