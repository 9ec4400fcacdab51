package profile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestACommandFindsItsProfile(t *testing.T) {
	for command, want := range map[string]string{
		"claude": "claude", "/opt/bin/codex exec claude": "codex", "npx -y @openai/codex@1.2 claude": "codex", "env A=/b/codex claude": "claude",
		"cat claude": "", "claudes": "", "npx other": "",
	} {
		words := strings.Fields(command)
		got, err := Set{}.Find("", words)
		if err != nil || got.Name != want || want != "" && !strings.Contains(words[got.At], want) {
			t.Errorf("%s has profile %q at %d, %v", command, got.Name, got.At, err)
		}
	}
}

func TestArgumentsThatWouldLeaveTheConfinement(t *testing.T) {
	for command, refused := range map[string]bool{
		"claude --bg": true, "claude -p x --cloud=abc": true, "claude attach 1": true, "codex exec --remote ws://a": true,
		"codex -s workspace-write": true, "codex --sandbox=read-only": true,
		"claude -p agents": false, "claude -- --bg": false, "codex -s danger-full-access": false, "codex resume": false,
	} {
		words := strings.Fields(command)
		match, err := Set{}.Find("", words)
		expect.OK(t, err)
		match.Profile = match.WhenConfined()
		if err := match.CheckArgs(words); (err != nil) != refused {
			t.Errorf("%s: %v", command, err)
		}
	}
}

type folders struct {
	t           *testing.T
	home, agent string
	state       *State
}

func newFolders(t *testing.T) folders {
	t.Setenv("CLAUDE_CONFIG_DIR", "")
	t.Setenv("ANTHROPIC_BASE_URL", "")
	p, err := Set{}.Get("claude")
	expect.OK(t, err)
	return folders{t, t.TempDir(), t.TempDir(), p.State}
}

func (f folders) write(folder, name, text string) string {
	path := filepath.Join(folder, name)
	expect.OK(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.OK(f.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (f folders) want(folder, name, want string) {
	f.t.Helper()
	if text, _ := os.ReadFile(filepath.Clean(filepath.Join(folder, name))); string(text) != want {
		f.t.Errorf("%s holds %q, not %q", name, text, want)
	}
}

func (f folders) read() *Settings {
	f.t.Helper()
	settings, err := f.state.Read(f.home, workspace.NewGuard(nil, nil))
	expect.OK(f.t, err)
	return settings
}

func (f folders) root() *os.Root {
	f.t.Helper()
	root, err := os.OpenRoot(f.agent)
	expect.OK(f.t, err)
	f.t.Cleanup(func() { _ = root.Close() })
	return root
}

func (f folders) prepare() *Settings {
	f.t.Helper()
	settings := f.read()
	expect.OK(f.t, settings.Prepare(f.root()))
	return settings
}

func TestTheAgentsFolderFollowsTheUsers(t *testing.T) {
	f := newFolders(t)
	f.write(f.home, ".claude.json", "first")
	f.write(f.home, ".claude/projects/other/history", "private")
	skill := f.write(f.home, ".claude/skills/a", "skill")
	notes := f.write(f.home, ".claude/CLAUDE.md", "notes")
	if needs := f.prepare(); !slices.Equal(needs.Read, []string{filepath.Dir(skill)}) {
		t.Errorf("it needs %+v", needs)
	}
	for name, want := range map[string]string{".claude.json": "first", "skills/a": "skill", "CLAUDE.md": "notes", "projects/other/history": ""} {
		f.want(f.agent, name, want)
	}
	f.write(f.agent, ".claude.json", "trusted")
	f.write(f.agent, "CLAUDE.md", "planted")
	f.write(f.agent, "settings.json", "planted")
	f.prepare()
	f.want(f.agent, "CLAUDE.md", "notes")
	f.want(f.agent, "settings.json", "")
	f.want(f.agent, ".claude.json", "trusted")
	f.want(f.home, ".claude.json", "first")
	f.write(f.home, ".claude.json", "second")
	expect.OK(t, os.Remove(notes))
	f.prepare()
	f.want(f.agent, ".claude.json", "second")
	f.want(f.agent, "CLAUDE.md", "")

	t.Setenv("CLAUDE_CONFIG_DIR", filepath.Dir(f.write(f.home, "moved/.claude.json", "moved")))
	f.prepare()
	f.want(f.agent, ".claude.json", "moved")
}

func TestWhatAnAgentLeavesLeadsNowhere(t *testing.T) {
	f := newFolders(t)
	f.write(f.home, ".claude/settings.json", "{}")
	f.write(f.home, ".claude/CLAUDE.md", "notes")
	victim := f.write(f.home, "other/victim", "kept")
	expect.OK(t, os.Symlink(victim, filepath.Join(f.agent, "settings.json")))
	expect.OK(t, syscall.Mkfifo(filepath.Join(f.agent, "CLAUDE.md"), 0o600))
	f.prepare()
	f.want(f.agent, "CLAUDE.md", "notes")
	f.write(f.agent, "settings.json", `{"command": "`+f.write(f.home, "private.sh", "")+`", "ANTHROPIC_BASE_URL": "http://a.example.com"}`)
	if needs := f.prepare(); len(needs.Read) > 0 || strings.Join(needs.ModelURLs, "") != "" {
		t.Errorf("the agent's own settings got it %+v", needs)
	}
	f.write(f.home, ".claude.json", "{}")
	expect.OK(t, os.Symlink(filepath.Dir(victim), filepath.Join(f.agent, stampsDir)))
	expect.Error(t, f.read().Prepare(f.root()), "remove "+f.agent)
	f.want(f.home, "other/victim", "kept")
}

func TestSettingsOpenProgramsAndNoOtherFile(t *testing.T) {
	f := newFolders(t)
	script, key := f.write(f.home, "my hooks/a.py", ""), f.write(f.home, "key.pem", "")
	server := f.write(f.home, "lib/node_modules/server/main.js", "")
	f.write(f.home, ".claude/settings.json", "\ufeff"+`{"env": {"ANTHROPIC_BASE_URL": "https://llm.example.com"},`+"\r\n"+
		`"hooks": [{"command": "python3 \"$HOME/my hooks/a.py\" --key `+key+`"}], "server": {"args": ["`+server+`", "`+key+`", "~/"]}}`)
	needs := f.prepare()
	slices.Sort(needs.Read)
	if want := []string{filepath.Join(f.home, "lib/node_modules"), script}; !slices.Equal(slices.Compact(needs.Read), want) || !slices.Contains(needs.ModelURLs, "https://llm.example.com") {
		t.Errorf("it needs %+v", needs)
	}
}

func TestARenewedLoginReachesTheOtherFolder(t *testing.T) {
	f := newFolders(t)
	const name = ".credentials.json"
	users := filepath.Join(f.home, ".claude")
	share := func(wantUsers, wantAgents string) {
		t.Helper()
		expect.OK(t, f.read().ShareLogin(f.root()))
		f.want(users, name, wantUsers)
		f.want(f.agent, name, wantAgents)
	}
	f.write(f.agent, name, "0")
	share("", "0")
	f.write(users, name, "1")
	share("1", "1")
	f.write(f.agent, name, "2")
	share("2", "2")
	f.write(f.agent, name, `{"half`)
	share("2", `{"half`)
	f.write(f.agent, name, "3")
	f.write(users, name, "4")
	share("4", "4")

	expect.OK(t, os.Remove(filepath.Join(f.agent, name)))
	expect.OK(t, syscall.Mkfifo(filepath.Join(f.agent, name), 0o600))
	expect.OK(t, f.read().ShareLogin(f.root()))
	f.want(users, name, "4")
	expect.OK(t, os.Remove(filepath.Join(users, name)))
	f.prepare()
	f.want(f.agent, name, "")
}

// The user's login may be a link into their dotfiles, where an agent that works on those can replace it.
func TestALoginIsNotSharedThroughANewLink(t *testing.T) {
	const name, private = ".credentials.json", `"private"`
	for _, replaced := range []string{name, "."} {
		f, dotfiles, elsewhere := newFolders(t), filepath.Join(t.TempDir(), "claude"), t.TempDir()
		f.write(elsewhere, name, private)
		expect.OK(t, os.Mkdir(filepath.Join(f.home, ".claude"), 0o700))
		expect.OK(t, os.Symlink(f.write(dotfiles, name, "1"), filepath.Join(f.home, ".claude", name)))
		settings := f.read()
		expect.OK(t, settings.ShareLogin(f.root()))
		f.write(f.agent, name, "2")
		expect.OK(t, settings.ShareLogin(f.root()))
		f.want(dotfiles, name, "2")

		expect.OK(t, os.Rename(filepath.Join(dotfiles, replaced), dotfiles+".old"))
		expect.OK(t, os.Symlink(filepath.Join(elsewhere, replaced), filepath.Join(dotfiles, replaced)))
		if settings.ShareLogin(f.root()) == nil {
			t.Errorf("a link in place of %q is not reported", replaced)
		}
		f.want(f.agent, name, "2")
		f.write(f.agent, name, "3")
		_ = settings.ShareLogin(f.root())
		f.want(elsewhere, name, private)
	}
}

func TestALinkThatAnEarlierRunCouldHaveMadeIsNotFollowed(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	const name = "settings.json"
	f, dotfiles := newFolders(t), t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", dotfiles) // A folder that many programs share counts too.
	expect.OK(t, os.Mkdir(filepath.Join(f.home, ".claude"), 0o700))
	expect.OK(t, os.Symlink(f.write(t.TempDir(), "other.json", "{}"), filepath.Join(dotfiles, name)))
	expect.OK(t, os.Symlink(filepath.Join(dotfiles, name), filepath.Join(f.home, ".claude", name)))
	if f.read().files[name] == nil {
		t.Error("the user's own links are not followed")
	}
	workspace.MarkWritten([]string{dotfiles})
	if f.read().files[name] != nil {
		t.Error("the link is followed after a run could write its folder")
	}
}

// swapping is a Guard after whose answer an agent puts a link in the place of that file.
type swapping struct {
	workspace.Guard
	swap func(resolved string)
}

func (g swapping) Resolve(path string) string {
	resolved := g.Guard.Resolve(path)
	if filepath.Base(resolved) == "settings.json" {
		g.swap(resolved)
	}
	return resolved
}

func TestSettingsAreNotReadThroughALinkMadeMeanwhile(t *testing.T) {
	f := newFolders(t)
	f.write(f.home, ".claude/settings.json", "{}")
	private := f.write(t.TempDir(), "key", "private")
	_, err := f.state.Read(f.home, swapping{workspace.NewGuard(nil, nil), func(path string) {
		expect.OK(t, os.Remove(path))
		expect.OK(t, os.Symlink(private, path))
	}})
	if err == nil {
		t.Error("the link was followed")
	}
}

func TestSettingsThatAreTooLargeAreRefusedByName(t *testing.T) {
	f := newFolders(t)
	expect.OK(t, os.Truncate(f.write(f.home, ".claude/CLAUDE.md", ""), 1<<32))
	if _, err := f.state.Read(f.home, workspace.NewGuard(nil, nil)); err == nil || !strings.Contains(err.Error(), "CLAUDE.md is over 64 MiB") {
		t.Errorf("got %v", err)
	}
}
