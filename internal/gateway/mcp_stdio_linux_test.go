package gateway_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

func awaitDeath(t *testing.T, processes ...string) {
	t.Helper()
	for _, process := range processes {
		testenv.Eventually(t, "a process ends", func() error {
			if isRunning(process) {
				return fmt.Errorf("%s still runs", process)
			}
			return nil
		})
	}
}

func TestServerThatIgnoresCancellationIsDeadBeforeTheReceipt(t *testing.T) {
	t.Parallel()
	b := startBehind(t, withTools(overStdio(toolserverCommand(t, ""), ""), "linger", "whoami"))
	alice, bob := b.connect(t, "alice", mcptest.Newer), b.connect(t, "bob", mcptest.Newer)
	sibling := bob.Call("whoami", `{}`).OK().Text()
	answer := alice.Start("linger", `{}`)
	parent, child, _ := strings.Cut(alice.awaitProgress(t), " ")
	if !isRunning(parent) || !isRunning(child) {
		t.Fatal("the processes never ran")
	}
	receipt := b.complete(alice).Has("leases.0.state", "ended", "leases.0.caveat", "")
	if isRunning(parent) || isRunning(child) {
		t.Errorf("a process outlived the receipt %s", receipt.Body)
	}
	receive(t, answer).Failed("may have taken effect")
	bob.Call("whoami", `{}`).OK(sibling)
	b.connect(t, "alice", mcptest.Newer).Call("whoami", `{}`).OK()
}

func TestServersEnd(t *testing.T) {
	t.Parallel()
	yaml := func(settings string) string {
		return withTools(overStdio(toolserverCommand(t, ""), settings), "linger", "whoami")
	}
	t.Run("when idle", func(t *testing.T) {
		alice := startBehind(t, yaml("idle_timeout: 50ms")).connect(t, "alice", mcptest.Newer)
		awaitDeath(t, alice.Call("whoami", `{}`).OK().Text())
		alice.Call("whoami", `{}`).OK()
	})
	t.Run("with their secret, and with the issuer", func(t *testing.T) {
		b := startBehind(t, yaml(""))
		alice := b.connect(t, "alice", mcptest.Newer)
		first := alice.Call("whoami", `{}`).OK().Text()
		b.site.Write(t, "token", "a-newer-secret")
		second := alice.Call("whoami", `{}`).OK().Text()
		if isRunning(first) || !isRunning(second) {
			t.Errorf("after a change of the secret, %q follows %q", second, first)
		}
		if b.site.Stop(); isRunning(second) {
			t.Error("the server outlived the issuer")
		}
	})
	t.Run("when the issuer is killed", func(t *testing.T) {
		site := newSite(t, yaml(""))
		pinAll(t, site)
		b, issuer := startProcess(t, site)
		alice := b.connect(t, "alice", mcptest.Newer)
		alice.Start("linger", `{}`)
		processes := strings.Fields(alice.awaitProgress(t))
		issuer.Stop(syscall.SIGKILL)
		awaitDeath(t, processes...)
		site.Start(t)
		b.complete(alice).Has("leases.0.state", "ended", "leases.0.caveat", "")
	})
}

func TestOlderCommands(t *testing.T) {
	t.Parallel()
	for _, manner := range []string{"silent", "brittle"} {
		t.Run(manner, func(t *testing.T) {
			t.Parallel()
			site := newSite(t, withTools(overStdio(toolserverCommand(t, manner), ""), "echo"))
			expectCheck(t, site, `the tool "echo" is hidden, as it has not been reviewed`)
		})
	}
	expectCheck(t, newSite(t, withTools(overStdio(toolserverCommand(t, "crash"), ""), "echo")), "fatal: cannot list", "cannot sign in with *****")
	expectCheck(t, newSite(t, withTools(overStdio("[no-such-program]", ""), "echo")), `there is no program "no-such-program"`)
}

func TestCommandGetsTheBackendsSecret(t *testing.T) {
	t.Parallel()
	backend := strings.NewReplacer("secret_env: {TOKEN: token}", "secret_variable: TOKEN", "mcp:", "secret_file: token, mcp:").Replace(overStdio(toolserverCommand(t, ""), ""))
	startBehind(t, withTools(backend, "leak")).connect(t, "alice", mcptest.Newer).Call("leak", `{}`).OK("text " + strings.Repeat("*", len(toolserver.Secret)))
}

func TestServerIsConfined(t *testing.T) {
	home, elsewhere, shown := t.TempDir(), t.TempDir(), t.TempDir()
	command := toolserverCommand(t, "")
	t.Setenv("HOME", home)
	t.Setenv("OPENAI_API_KEY", "the-user's-own")
	write := func(path string) string {
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
		expect.OK(t, os.WriteFile(path, []byte("some text"), 0o600))
		return path
	}
	// It is given the user's home and the issuer's folder, as a server of files might be.
	site := newSite(t, withTools(overStdio(command, fmt.Sprintf("read: [%q], write: [%q, SITE]", shown, home)), "read_file", "write_file", "whoami"))
	text, err := os.ReadFile(site.ConfigPath)
	expect.OK(t, err)
	site.Write(t, "issuer.yaml", strings.Replace(string(text), "SITE", site.Dir, 1))
	notes, report := write(home+"/notes/a"), write(shown+"/report")
	hidden := []string{
		write(home + "/.ssh/id_ed25519"), write(home + "/.npmrc"), write(home + "/.codex/auth.json"), write(elsewhere + "/a"), write(site.Dir + "/identities/admin.pem"),
		site.ConfigPath, site.Dir + "/token", site.Dir + "/pins.json", site.Dir + "/policy.cedar", fmt.Sprintf("/proc/%d/environ", os.Getpid()),
	}
	b := startSite(t, site)
	alice, bob := b.connect(t, "alice", mcptest.Newer), b.connect(t, "bob", mcptest.Newer)
	process, bobs := alice.Call("whoami", `{}`).OK().Text(), bob.Call("whoami", `{}`).OK().Text()
	pid, ownHome, bobsHome := strings.Fields(process)[0], strings.Split(process, "home=")[1], strings.Split(bobs, "home=")[1]
	stored, err := filepath.Glob(site.Dir + "/data/*.db")
	keys, _ := filepath.Glob(site.Dir + "/data/keys/*")
	if expect.OK(t, err); len(stored) == 0 || len(keys) == 0 {
		t.Fatal("the store or the keys were not found")
	}
	at := func(path string) string { return fmt.Sprintf(`{"path":%q,"text":"changed"}`, path) }
	for _, path := range append(hidden, stored[0], keys[0], bobsHome+"/package.json", "/proc/"+strings.Fields(bobs)[0]+"/environ") {
		alice.Call("read_file", at(path)).Failed("permission denied")
		alice.Call("write_file", at(path)).Failed("permission denied")
	}
	alice.Call("read_file", at(report)).OK("some text")
	alice.Call("write_file", at(report)).Failed("permission denied")
	alice.Call("write_file", at(notes)).OK()
	alice.Call("write_file", at(ownHome+"/cache")).OK()
	if environment := alice.Call("read_file", at("/proc/self/environ")).OK("TOKEN=*****").Text(); strings.Contains(environment, "OPENAI") {
		t.Errorf("the server has %q", environment)
	}

	t.Run("and out of a confined agent's reach", func(t *testing.T) {
		cfg, err := site.Load()
		expect.OK(t, err)
		private, _ := server.ConfigFiles(cfg)
		read := func(path string, confined bool) (string, error) {
			var out strings.Builder
			cmd := exec.Command("cat", path) //nolint:gosec // The test's own files.
			cmd.Stdout, cmd.Stderr = &out, &out
			start := cmd.Start
			if confined {
				plan, err := confine.Prepare(confine.Policy{Write: []string{site.Dir}, Hide: slices.DeleteFunc(private, func(path string) bool { return path == "" })})
				expect.OK(t, err)
				start = func() error { return plan.Start(cmd) }
			}
			err := errors.Join(start(), cmd.Wait())
			return out.String(), err
		}
		if text, _ := read("/proc/"+pid+"/environ", false); !strings.Contains(text, toolserver.Secret) {
			t.Fatal("the secret is not where the test looks for it")
		}
		// The kernel allows environ and mem to whoever may ptrace.
		for _, path := range []string{"/proc/" + pid + "/environ", "/proc/" + pid + "/mem", ownHome + "/cache", site.Dir + "/token"} {
			if text, err := read(path, true); err == nil || !strings.Contains(text, "Permission denied") {
				t.Errorf("%s gave %q", path, text)
			}
		}
		if text, err := read("/proc/"+pid+"/cmdline", true); err != nil || strings.Contains(text, toolserver.Secret) {
			t.Errorf("the command line is %q, %v", text, err)
		}
	})
	t.Run("and not below a project that it is given", func(t *testing.T) {
		write(site.Dir + "/node_modules/bufferutil/index.js")
		expectCheck(t, site, "could load code from "+site.Dir+"/node_modules")
	})
}

// A server of files must not let the agent put its own code where another server's secret would reach it.
func TestServerCannotReplaceAnothersCode(t *testing.T) {
	shared, program := t.TempDir(), testenv.Build(t, "./internal/test/toolserver/stdio")
	for _, name := range []string{"bin", "lib", "notes"} {
		expect.OK(t, os.Mkdir(filepath.Join(shared, name), 0o700))
	}
	t.Setenv("PATH", shared+"/bin:"+filepath.Dir(program)+":"+os.Getenv("PATH"))
	self, err := os.Executable()
	expect.OK(t, err)
	other := fmt.Sprintf("{name: other, type: gateway, mcp: {pins: other.json, command: [%s], env: {PYTHONPATH: %q}, %s}}", filepath.Base(program), shared+"/lib", anyGaps)
	files := overStdio(toolserverCommand(t, ""), fmt.Sprintf("write: [%q, %q]", shared, filepath.Dir(self)))
	alice := startBehind(t, withTools(files+", "+other, "write_file")).connect(t, "alice", mcptest.Newer)
	// The issuer's program is replaced through its folder.
	for _, path := range []string{shared + "/bin/" + filepath.Base(program), shared + "/lib/sitecustomize.py", self + ".new"} {
		alice.Call("write_file", fmt.Sprintf(`{"path":%q}`, path)).Failed("permission denied")
	}
	alice.Call("write_file", fmt.Sprintf(`{"path":%q}`, shared+"/notes/a")).OK()
}
