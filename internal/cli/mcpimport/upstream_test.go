package mcpimport

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func read(t *testing.T, keys string) (*upstream, error) {
	t.Helper()
	entry := Entry{Name: "a", project: t.TempDir()}
	expect.OK(t, json.Unmarshal([]byte(keys), &entry.Keys))
	return upstreamOf(entry, &Options{})
}

func TestNoSecretStaysOnACommandLine(t *testing.T) {
	for _, args := range []string{
		`"--token=-abcdefgh"`, `"--token", "-a1b2c3d4e5f6a1b2c3d4e5f6a1"`, `"-pa1b2c3d4e5f6a1b2c3d4e5f6a1"`,
		`"--config", "{\"apiKey\":\"abcd1234efgh\"}"`, `"--header", "X-Api-Key: abcd1234efgh"`, `"-c", "cd /; TOKEN=abcd1234efgh server"`,
	} {
		_, err := read(t, `{"command": "sh", "args": [`+args+`]}`)
		expect.Error(t, err, "a secret among its arguments")
	}
	_, err := read(t, `{"command": "sh", "args": ["--no-auth", "--verbose", "--max-tokens=100000000", "--config", "{\"key\":\"a\"}", "--key-file=/etc/hosts"]}`)
	expect.OK(t, err)
}

// The import keeps no backup, so a secret that does not move would be gone.
func TestNoSecretIsDropped(t *testing.T) {
	const url, bridge = `"url": "https://a.example/mcp"`, `"command": "npx", "args": ["mcp-remote", "https://a.example/mcp"`
	for keys, want := range map[string]string{
		url + `, "env": {"API_KEY": "abcdefgh"}`:                                               "API_KEY",
		url + `, "bearer_token": "abcdefgh", "headers": {"Authorization": "Bearer other-one"}`: "Authorization",
		`"command": "sh", "headers": {"X-Api-Key": "abcdefgh"}`:                                "X-Api-Key",
		bridge + `], "env": {"TOKEN": "abcdefgh"}`:                                             "TOKEN",
		bridge + `, "--static-oauth-client-info", "{\"client_secret\": \"abcdefgh\"}"]`:        "args",
	} {
		_, err := read(t, "{"+keys+"}")
		expect.Error(t, err, "would be lost", want)
	}
	for _, keys := range []string{
		url + `, "env": {"DEBUG": "1"}, "headers": {"Authorization": "Bearer abcdefgh", "X-Auth": "Token ijklmnop"}`,
		bridge + `, "--header", "Authorization:${AUTH}", "--header", "X-Api-Key: ijklmnop"], "env": {"AUTH": "Bearer abcdefgh"}`,
		`"command": "npx", "args": ["mcp-remote", "https://a.example/mcp?api_key=abcd%2Fefgh"]`,
		`"command": "npx", "args": ["mcp-remote", "https://me:abcdefgh@a.example/mcp"]`,
	} {
		_, err := read(t, "{"+keys+"}")
		expect.OK(t, err)
	}
}

func TestCodeInVariablesIsNotWritable(t *testing.T) {
	code, data := t.TempDir(), t.TempDir()
	u, err := read(t, fmt.Sprintf(`{"command": "sh", "env": {"PYTHONPATH": %q, "DATA": %q}}`, code, data))
	if expect.OK(t, err); fmt.Sprint(u.write) != "["+data+"]" {
		t.Errorf("it may change %v", u.write)
	}
}

func TestLeftoversAreFoundAsTheyWereWritten(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	lines := []string{"https://a.example/mcp?api_key=abcd%2fefgh", "https://me:ijklmnop@a.example/mcp", "https://a.example/mcp"}
	expect.OK(t, os.WriteFile(filepath.Join(home, ".bash_history"), []byte(strings.Join(lines, "\n")), 0o600))
	im := &importer{Options: &Options{}}
	for _, line := range lines {
		u, err := read(t, `{"url": "`+line+`"}`)
		expect.OK(t, err)
		im.Servers = append(im.Servers, &Server{upstream: u})
	}
	if steps := im.leftovers(); !strings.HasSuffix(steps[0], ".bash_history, at line 1, 2.") {
		t.Errorf("got %q", steps)
	}
}
