package mcpimport

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

const (
	sampleJSON = "{\"servers\": {\n\"a\": {\"url\": \"x\"}, // one\n\"b\": {}, /* two */ \"c\": {}\n// three\n}}"
	sampleTOML = "x = 1\n[mcp_servers]\na = {url = 'x'}\nb.url = 'y' # one\n\n# two\n[mcp_servers.c.env]\nK = '''\n[v]\n'''\n[other]\n"
)

// edit takes the servers whose bits are set out of a config.
func edit(t *testing.T, name, text string, bits uint8) (string, error) {
	path := filepath.Join(t.TempDir(), name)
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
	client, err := ReadClient(path)
	if err != nil {
		return "", err
	}
	entries, err := client.Choose(nil)
	var remove []Entry
	for i, entry := range entries {
		if bits>>i&1 == 1 {
			remove = append(remove, entry)
		}
	}
	if err != nil || remove == nil {
		return text, err
	}
	edited, err := client.without(remove, []string{`/a "b"/issuer`, "mcp"})
	return string(edited), err
}

func TestAnyServersCanGo(t *testing.T) {
	for name, sample := range map[string]string{"mcp.json": sampleJSON, "config.toml": sampleTOML} {
		for bits := uint8(1); bits < 8; bits++ {
			plain, err := edit(t, name, sample, bits)
			expect.OK(t, err)
			for _, comment := range map[string][]string{"mcp.json": {"// one", "/* two */", "// three"}, "config.toml": {"# two", "[other]"}}[name] {
				if !strings.Contains(plain, comment) {
					t.Errorf("%q is lost in\n%s", comment, plain)
				}
			}
			asWindows := func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") }
			if got, err := edit(t, name, asWindows(sample), bits); err != nil || got != asWindows(plain) {
				t.Errorf("got %q, %v; want %q", got, err, asWindows(plain))
			}
		}
	}
}

// FuzzEdit looks for a panic: the edit checks its own result.
func FuzzEdit(f *testing.F) {
	f.Add(sampleJSON, false, uint8(6))
	f.Add(sampleTOML, true, uint8(5))
	f.Fuzz(func(t *testing.T, text string, isTOML bool, bits uint8) {
		edited, err := edit(t, map[bool]string{true: "a.toml", false: "a.json"}[isTOML], text, bits)
		if err == nil && edited != text && !strings.Contains(edited, issuerEntryName) && !strings.Contains(text, `\`) {
			t.Errorf("the issuer is missing from %q", edited)
		}
	})
}

func TestWhatIsASecret(t *testing.T) {
	x := &expander{opts: &Options{Secrets: []string{"odd"}}, variables: map[string]string{"MY_TOKEN": "from-the-shell", "USER": "verbose-please"}}
	for want, pairs := range map[bool][]string{
		true: {
			"GITHUB_PERSONAL_ACCESS_TOKEN=abcdefgh", "X-Api-Key=abcdefgh", "apiKey=abcdefgh", "PGPASSWORD=abcdefgh", "--access-token=abcdefgh", "ODD=1", "=a:from-the-shell",
			"DATABASE_URI=postgres://app:abcdefgh@db/shop", "HOOK=https://example.com/a?sig=abcdefgh", "X=ghp_abcdefghijklmnop",
			`OPENAPI_MCP_HEADERS={"Authorization": "Bearer abcdefgh"}`, "CONN=Server=db;Password=abcdefgh", "OPAQUE=a1b2c3d4e5f6a1b2c3d4e5f6a1",
		},
		false: {
			"LOG_LEVEL=verbose-please", "AUTH=oauth", "MAX_TOKENS=4096", "TOKEN_FILE=/etc/hosts", "GOOGLE_APPLICATION_CREDENTIALS=/etc/hosts",
			"DATABASE_URI=postgres://db/shop", "TENANT_ID=123e4567-e89b-12d3-a456-426614174000", "=@modelcontextprotocol/server-filesystem@2026.8.31",
		},
	} {
		for _, pair := range pairs {
			if name, value, _ := strings.Cut(pair, "="); x.isSecret(name, value) != want {
				t.Errorf("%s: want %v", pair, want)
			}
		}
	}
}

func TestToolsNamesStayText(t *testing.T) {
	tools := pins.Set{}
	for _, name := range []string{"a.b", "a-b", "a_b", `a"], resource); //`, "\n- {name: x}", "é", strings.Repeat("x", 100), strings.Repeat("x", 101)} {
		tools[name] = jsontext.Value(`{"annotations":{"readOnlyHint":true,"destructiveHint":true}}`)
	}
	_, made := actionsFor("s", tools, namer{"s_a_b": true})
	var names []string
	for _, tool := range made {
		if names = append(names, tool.Action); tool.Read {
			t.Errorf("%q was taken for a read", tool.Name)
		}
	}
	want := []string{"s.name-x", "s.a-resource", "s.a-b", "s.a-b-2", "s.a_b-2", "s." + strings.Repeat("x", 62), "s." + strings.Repeat("x", 60) + "-2", "s.mcp"}
	if !slices.Equal(names, want) {
		t.Errorf("got %v", names)
	}
}
