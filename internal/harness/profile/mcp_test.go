package profile

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestTheServersNameDisplacesAndDoublesNothing(t *testing.T) {
	const ours, other = `{"command": "/opt/issuer", "args": ["mcp", "--config", "/c"]}`, `{"command": "node", "args": ["mcp"]}`
	claude, err := Set{}.Get("claude")
	expect.OK(t, err)
	for _, c := range []struct{ name, users, projects, want string }{
		{"no settings", ``, ``, "issuer"},
		{"another server has the name", `{"mcpServers": {"issuer": ` + other + `}}`, ``, "jit-issuer"},
		{"the user's entry", "\ufeff" + `{"mcpServers": {"own": ` + other + `, "gate": ` + ours + "}}\r\n", ``, "gate"},
		{"their entry for this project", `{"projects": {"HERE": {"mcpServers": {"gate": ` + ours + `}}}}`, ``, "gate"},
		{"their entry for another", `{"projects": {"/elsewhere": {"mcpServers": {"gate": ` + ours + `}}}}`, ``, "issuer"},
		{"the project's entry", ``, `{"mcpServers": {"gate": ` + ours + `}}`, "gate"},
		{"the project claims a server of the user's", `{"mcpServers": {"own": ` + other + `}}`, `{"mcpServers": {"own": ` + ours + `}}`, "issuer"},
		{"a name that would not stay text", ``, `{"mcpServers": {"a\": {}, \"b": ` + ours + `}}`, "issuer"},
		{"a pipe", ``, "pipe", "issuer"},
	} {
		t.Run(c.name, func(t *testing.T) {
			project := t.TempDir()
			expect.OK(t, os.Mkdir(project+"/below", 0o700))
			t.Chdir(project + "/below")
			if path := filepath.Join(project, ".mcp.json"); c.projects == "pipe" {
				expect.OK(t, syscall.Mkfifo(path, 0o600))
			} else {
				expect.OK(t, os.WriteFile(path, []byte(c.projects), 0o600))
			}
			servers := claude.MCP.Servers(&Settings{files: map[string][]byte{".claude.json": []byte(strings.Replace(c.users, "HERE", project, 1))}})
			got := strings.Join(servers.Ours(), " ")
			if got == "" {
				got = servers.FreeName()
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
	const path = `/tmp/a "b" \{name}`
	var added struct {
		MCPServers map[string]struct{ Command string }
	}
	expect.OK(t, json.Unmarshal([]byte(strings.TrimPrefix(claude.MCP.ArgsFor("gate", path, path)[0], "--mcp-config=")), &added))
	if added.MCPServers["gate"].Command != path {
		t.Errorf("got %+v", added)
	}
}
