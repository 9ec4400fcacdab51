package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

const mcpPage = docstest.Page("backends/gateway-mcp.md")

// laptop is a user's home, with a project in it.
type laptop struct {
	t                   *testing.T
	home, project, addr string
	env                 []string
}

func newLaptop(t *testing.T) *laptop {
	home := t.TempDir()
	l := &laptop{t: t, home: home, project: filepath.Join(home, "project"), addr: testenv.FreeAddr(t)}
	l.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "GORACE=atexit_sleep_ms=0", "AWS_EC2_METADATA_DISABLED=true"}
	expect.OK(t, os.Mkdir(l.project, 0o700))
	return l
}

func (l *laptop) write(name, text string) string {
	path := filepath.Join(l.home, name)
	expect.OK(l.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	return path
}

func (l *laptop) read(name string) string {
	text, err := os.ReadFile(filepath.Clean(filepath.Join(l.home, name)))
	expect.OK(l.t, err)
	return string(text)
}

func (l *laptop) command(args ...string) *exec.Cmd {
	if args[0] == "import" {
		args = slices.Insert(args, 2, "--listen", l.addr)
	}
	cmd := exec.Command("issuer", args...) //nolint:gosec // The program under test.
	cmd.Dir, cmd.Env = l.project, l.env
	return cmd
}

// issuer runs a command line, which must end with that status and print each of the phrases, and never the secret.
func (l *laptop) issuer(status int, line string, phrases ...string) string {
	l.t.Helper()
	cmd := l.command(strings.Fields(line)...)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || bytes.Contains(out, []byte(toolserver.Secret[:10])) {
		l.t.Fatalf("issuer %s ended with %v:\n%s", line, cmd.ProcessState, out)
	}
	expect.Error(l.t, errors.New(string(out)), phrases...)
	return string(out)
}

// holding returns the files that have a text, with their modes.
func (l *laptop) holding(text string) (files []string) {
	expect.OK(l.t, filepath.WalkDir(l.home, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, l.home+"/")
		if err == nil && entry.Type().IsRegular() && strings.Contains(l.read(name), text) {
			info, _ := entry.Info()
			files = append(files, fmt.Sprintf("%s %o", name, info.Mode()))
		}
		return err
	}))
	return files
}

// restartClient starts what the project's .mcp.json now names, with no issuer running and no PATH.
func (l *laptop) restartClient() *mcptest.Client {
	var config struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	expect.OK(l.t, json.Unmarshal([]byte(l.read("project/.mcp.json")), &config))
	cmd := exec.Command(config.MCPServers["issuer"].Command, config.MCPServers["issuer"].Args...) //nolint:gosec // The import wrote it.
	cmd.Dir, cmd.Env = l.project, l.env[1:]
	return mcptest.Launch(l.t, cmd)
}

func TestImportMCPTakesOneCommand(t *testing.T) {
	t.Parallel()
	l, up := newLaptop(t), toolserver.StartHTTP(t, true)
	before := strings.NewReplacer("https://mcp.example.com", up.URL, "YOUR-TOKEN", toolserver.Secret).Replace(mcpPage.Example(t, "mcpServers"))
	l.write("project/.mcp.json", before)
	l.write("project/.mcp.json.bak", before)
	l.write("project/.git/HEAD", "")
	lines := strings.Split(strings.ReplaceAll(mcpPage.Example(t, "issuer import mcp"), "issuer ", ""), "\n")
	l.issuer(0, lines[0], "Taken for reads, on the server's own word: echo, read_file", "Each call waits for a yes: ask, big,",
		"issuer admin approvals\n", ".mcp.json.bak, at line 3", "Any commit in "+l.project)
	l.issuer(0, lines[1], "0 fatal")
	if got := fmt.Sprint(l.holding(toolserver.Secret)); got != "[.config/jit-issuer/mcp-secrets/tracker.Authorization 600 project/.mcp.json.bak 600]" {
		t.Errorf("the token is in %s", got)
	}
	if config := l.read("project/.mcp.json"); strings.Contains(config, "tracker") || !strings.Contains(config, `"args": ["mcp", "--config", "`+l.home) {
		t.Errorf("the client's config is %s", config)
	}
	l.issuer(0, lines[0], "nothing was changed")

	client := l.restartClient()
	var want []string
	for tool, err := range connectDirectly(t, up).Tools(t.Context(), nil) {
		expect.OK(t, err)
		want = append(want, "tracker_"+tool.Name)
	}
	if got := slices.Sorted(maps.Keys(client.List())); !slices.Equal(got, want) {
		t.Errorf("the client has %v, want %v", got, want)
	}
	client.Call("tracker_echo", `{"text":"hi"}`).OK("hi")
	l.answer(client.Start("tracker_whoami", `{"text":"first"}`), "approve", "first").OK("session=")
	l.answer(client.Start("tracker_whoami", `{"text":"second"}`), "deny", "second").Failed()

	// The server changes a read, and adds a tool.
	l.issuer(0, "review", "Every tool is as it was pinned")
	change := func(description string) {
		for _, name := range []string{"echo", "extra"} {
			up.AddTool(&mcp.Tool{Name: name, Description: description, InputSchema: apitest.Object{"type": "object"}}, toolserver.Answer("as changed"))
		}
	}
	change("Does echo.\u202e\x1b[2J")
	l.issuer(1, "check", `"echo" is hidden, as it has changed`)
	code := regexp.MustCompile(`all of them, add: (--accept \w+)`)
	shown := l.issuer(1, "review", `-  "description": "Does echo.",`, `+  "description": "Does echo.\u202e\u001b[2J",`, `"extra" is new`, "has invisible characters")
	change("Does more.")
	l.issuer(1, "review "+code.FindStringSubmatch(shown)[1], "nothing was accepted")
	l.issuer(0, "review --add "+code.FindStringSubmatch(l.issuer(1, "review"))[1], "tracker.echo no longer says that it only reads", "Added tracker.extra, which waits for a yes")
	testenv.Eventually(t, "the issuer has the new action", func() error {
		if tools := client.List(); tools["tracker_extra"] == nil || tools["tracker_echo"] == nil {
			return errors.New("it is not listed")
		}
		return nil
	})
	l.answer(client.Start("tracker_echo", `{"text":"third"}`), "approve", "third").OK("as changed")

	// At a terminal, it asks about each.
	change("Does less.")
	review := l.command("review")
	terminal, err := pty.Start(review)
	expect.OK(t, err)
	defer terminal.Close()
	_, err = terminal.WriteString("y\n\n")
	expect.OK(t, err)
	go func() { _, _ = new(bytes.Buffer).ReadFrom(terminal) }()
	expect.Error(t, review.Wait(), "exit status 1")
	if left := l.issuer(1, "review", `"extra" is changed`); strings.Contains(left, `"echo"`) {
		t.Errorf("left to review: %s", left)
	}
}

func connectDirectly(t *testing.T, up *toolserver.Server) *mcp.ClientSession {
	ours, theirs := mcp.NewInMemoryTransports()
	_, err := up.Connect(t.Context(), theirs, nil)
	expect.OK(t, err)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "direct"}, nil).Connect(t.Context(), ours, nil)
	expect.OK(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

// answer decides on a call that waits, as the import's report says to. The approver must be shown the input.
func (l *laptop) answer(call <-chan mcptest.Result, decision, input string) mcptest.Result {
	var listing string
	testenv.Eventually(l.t, "the call waits", func() error {
		if listing = l.issuer(0, "admin approvals"); !strings.Contains(listing, "pending") {
			return errors.New(listing)
		}
		return nil
	})
	expect.Error(l.t, errors.New(listing), input)
	l.issuer(0, "admin "+decision+" "+strings.Fields(listing)[0])
	return <-call
}

func TestImportMCPFromEachClient(t *testing.T) {
	if t.Parallel(); runtime.GOOS != "linux" {
		t.Skip("only Linux confines a server")
	}
	up, program := toolserver.StartHTTP(t, false), testenv.Build(t, "./internal/test/toolserver/stdio")
	fill := strings.NewReplacer("URL", up.URL+"/mcp", "PROGRAM", program, "ESCAPED", url.QueryEscape(toolserver.Secret), "SECRET", toolserver.Secret).Replace
	samples, err := txtar.ParseFile("testdata/mcp_clients.samples")
	expect.OK(t, err)
	// Each client's file is followed by what it becomes, and by the flags and the phrases of the report.
	for sample := range slices.Chunk(samples.Files, 3) {
		t.Run(sample[0].Name, func(t *testing.T) {
			l := newLaptop(t)
			l.env = append(l.env, "TRACKER_TOKEN="+toolserver.Secret)
			l.write("typed", toolserver.Secret+"\n")
			l.write("project/.env", "# Keys\r\nexport TOKEN=\""+toolserver.Secret+"\"\r\n")
			l.write("project/notes/a", "")
			l.write(".zshrc", "alias l=ls\nexport TRACKER_TOKEN=$(cat ~/typed)\n")
			path, report := l.write(sample[0].Name, fill(string(sample[0].Data))), strings.Split(strings.TrimSpace(string(sample[2].Data)), "\n")
			l.issuer(0, report[0]+" "+path, report[1:]...)
			issuer, err := exec.LookPath("issuer")
			expect.OK(t, err)
			want := strings.NewReplacer("ISSUER", issuer, "CONFIG", l.home+"/.config/jit-issuer/issuer.yaml").Replace(fill(string(sample[1].Data)))
			if got := l.read(sample[0].Name); got != want {
				t.Errorf("the file is now\n%s\nwant\n%s", got, want)
			}
			for _, file := range l.holding(toolserver.Secret[:10]) {
				if !regexp.MustCompile(`^(typed|project/.env|.config/jit-issuer/mcp-secrets/\S+) 600$`).MatchString(file) {
					t.Errorf("the token is in %s", file)
				}
			}
			l.issuer(0, "check", "0 fatal")
		})
	}
}

func TestImportMCPLosesNothing(t *testing.T) {
	t.Parallel()
	l, up := newLaptop(t), toolserver.StartHTTP(t, false)
	entry := func(token string) string {
		return fmt.Sprintf(`{"mcpServers": {"a": {"url": "%s/mcp", "headers": {"X-Api-Key": %q}}}}`, up.URL, token)
	}
	unchanged := func(before string, files int) {
		t.Helper()
		if all := l.holding(""); l.read("project/.mcp.json") != before || len(all) != files {
			t.Errorf("the home has %v, and the client %s", all, l.read("project/.mcp.json"))
		}
	}
	for text, want := range map[string]string{
		entry("a-wrong-secret"):              "the server answered 401",
		entry("${UNSET}"):                    "it needs the variable UNSET",
		entry("short"):                       "cannot be redacted",
		entry(toolserver.Secret) + "}":       "faulty at line 1",
		`{"mcpServers": {"a": {}, "a": {}}}`: "given twice",
		`{"mcpServers": {"issuer": {}}}`:     "rename it",
		`{"a": ` + toolserver.Secret + `}`:   "faulty at line 1",
		`[]`:                                 "has no servers",
	} {
		l.write("project/.mcp.json", text)
		l.issuer(1, "import mcp .mcp.json", want)
		unchanged(text, 1)
	}

	// The config cannot take the backend, which shows only once the server has been tried.
	l.issuer(0, "init --user --listen "+l.addr)
	config := l.read(".config/jit-issuer/issuer.yaml")
	l.write(".config/jit-issuer/issuer.yaml", strings.Replace(config, "backends:", "backends: &all", 1))
	l.write("project/.mcp.json", entry(toolserver.Secret))
	files := len(l.holding(""))
	l.issuer(1, "import mcp .mcp.json", "cannot edit backends safely")
	unchanged(entry(toolserver.Secret), files)

	// A second import finds its backend, as after a failure of the last step. Another server of that name gets its own.
	l.write(".config/jit-issuer/issuer.yaml", config)
	l.issuer(0, "import mcp .mcp.json", "a is now the backend a.")
	l.write("project/.mcp.json", entry(toolserver.Secret))
	l.issuer(0, "import mcp .mcp.json", "which the issuer has already")
	l.env = append(l.env, "TOKEN="+toolserver.Secret)
	l.issuer(0, "import mcp "+up.URL+"/mcp --name a --header X-Api-Key:${TOKEN} --header X-Team:blue", "is now the backend a-2")
	if after := l.read(".config/jit-issuer/issuer.yaml"); !strings.Contains(after, "# Tokens for a service of your own") || !strings.Contains(after, "X-Team: blue") {
		t.Errorf("the config is %s", after)
	}
}

func TestImportMCPKeepsAnotherBackendsPins(t *testing.T) {
	t.Parallel()
	l, up := newLaptop(t), toolserver.StartHTTP(t, false)
	l.env = append(l.env, "TOKEN="+toolserver.Secret)
	line, config := "import mcp "+up.URL+"/mcp --name a --header X-Api-Key:${TOKEN}", ".config/jit-issuer/issuer.yaml"
	l.issuer(0, line)
	l.write(config, strings.NewReplacer("name: a\n", "name: mine\n", "backend: a\n", "backend: mine\n").Replace(l.read(config)))
	up.Describe.Store(new("Does more."))
	l.issuer(0, line, "is now the backend a-2")
	l.issuer(1, "review mine", `"echo" is changed`)
}

func TestReviewNamesWhatAChangeMeansForThePolicy(t *testing.T) {
	t.Parallel()
	l, up := newLaptop(t), toolserver.StartHTTP(t, false)
	offer := func(hints *mcp.ToolAnnotations) {
		up.AddTool(&mcp.Tool{Name: "find", InputSchema: apitest.Object{"type": "object"}, Annotations: hints}, toolserver.Answer(""))
	}
	offer(&mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)})
	l.issuer(0, "import mcp "+up.URL+"/mcp?api_key="+url.QueryEscape(toolserver.Secret)+" --name a")
	l.write(".config/jit-issuer/policy.cedar", "permit (principal, action, resource);")
	offer(nil)
	accept := regexp.MustCompile(`--accept \w+`).FindString(l.issuer(1, "review"))
	l.issuer(0, "review "+accept, "a.find no longer says that it only reads. Check its rules", "give it the label untrusted")
}

func TestRunKeepsAServersCodeFromTheAgent(t *testing.T) {
	if t.Parallel(); runtime.GOOS != "linux" {
		t.Skip("only Linux confines")
	}
	l := newLaptop(t)
	l.env = append(l.env, "TOKEN="+toolserver.Secret, "ISSUER_ACCEPT_GAP=sockets")
	script := "exec " + testenv.Build(t, "./internal/test/toolserver/stdio")
	l.write("servers/tools/start.sh", script)
	read := " --read " + strings.Fields(script)[1]
	l.issuer(0, "import mcp --name good --env TOKEN"+read+" -- sh ../servers/tools/start.sh", "TOKEN, from wherever your shell gets it")
	l.issuer(0, "run --scope good.echo -- true")
	l.write("project/start.sh", script)
	l.issuer(0, "import mcp --name bad"+read+" -- sh start.sh", "an agent that works in "+l.project+" could change that")
	cmd := l.command("run", "--scope", "good.echo", "--", "true")
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "which a backend runs with its secrets") {
		t.Errorf("got %v: %s", err, out)
	}
}
