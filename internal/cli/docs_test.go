package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

var (
	serveLine   = regexp.MustCompile(`(?m)^ *(issuer serve[^&#\n]*)&? *(#.*)?$`)
	initCommand = regexp.MustCompile(`(?m)^ *issuer init`)
	scriptLine  = regexp.MustCompile(`(?m)^(?:\./)?(scripts/\S+).*$`)
)

// shellPrelude stands in for the go command that runs the program under test,
// and stops the servers that a page leaves running.
const shellPrelude = `set -euo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
go() {
	[[ "$1 $2" == "run ./cmd/issuer" ]] || { echo "the test of the docs does not know: go $*" >&2; return 1; }
	issuer "${@:3}"
}
listening() { until curl -so /dev/null "$ISSUER_AT/healthz"; do kill -0 $!; sleep 0.05; done; }
`

// runShell runs commands as a reader would paste them, but on a free port, and
// returns what they print. Of the repository's scripts it checks that they exist.
func runShell(t *testing.T, dir, addr, commands string) string {
	t.Helper()
	for _, program := range []string{"bash", "curl", "jq"} {
		if _, err := exec.LookPath(program); err != nil {
			testenv.Skip(t, "the docs' commands need %s: install it", program)
		}
	}
	commands = strings.ReplaceAll(commands, "127.0.0.1:8400", addr)
	commands = initCommand.ReplaceAllString(commands, "issuer init --listen "+addr)
	commands = serveLine.ReplaceAllString(commands, "$1 & listening")
	commands = scriptLine.ReplaceAllString(commands, `test -x "$$ROOT/$1"`)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", shellPrelude+commands) //nolint:gosec // Running the docs is the point.
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &stderr, 30*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "ISSUER_AT=" + addr, "ROOT=" + testenv.Root(), "GORACE=atexit_sleep_ms=0", "AWS_EC2_METADATA_DISABLED=true"}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, out, &stderr)
	}
	return string(out)
}

// TestPagesRun runs a page's sh blocks in one shell. An output block must match
// the end of what the block before it printed, with … for any text in a line,
// or for any lines if it stands alone.
func TestPagesRun(t *testing.T) {
	for _, page := range []docstest.Page{"../README.md", "guides/quickstart.md"} {
		t.Run(filepath.Base(page.Path()), func(t *testing.T) {
			var commands strings.Builder
			var outputs []string
			for _, block := range page.Blocks(t) {
				switch block.Language {
				case "sh":
					commands.WriteString(block.Text)
				case "output":
					commands.WriteString("printf '\\0'\n")
					outputs = append(outputs, block.Text)
				}
			}
			if len(outputs) == 0 {
				t.Fatal("the page has no output block")
			}
			printed := strings.Split(runShell(t, t.TempDir(), testenv.FreeAddr(t), commands.String()), "\x00")
			for i, want := range outputs {
				pattern := strings.NewReplacer("\n…\n", "\n(?s:.*)", "…", ".*").Replace(regexp.QuoteMeta(want))
				if !regexp.MustCompile(pattern + "$").MatchString(printed[i]) {
					t.Errorf("the page shows\n%s\nbut the commands print\n%s", want, printed[i])
				}
			}
		})
	}
}

func TestInitsNextStepsWork(t *testing.T) {
	dir, addr := t.TempDir(), testenv.FreeAddr(t)
	var steps strings.Builder
	for line := range strings.Lines(runShell(t, dir, addr, `issuer init "alice's issuer"`)) {
		if strings.HasPrefix(line, "  ") {
			steps.WriteString(line)
		}
	}
	out := runShell(t, dir, addr, steps.String())
	for _, want := range []string{"0 fatal, 0 warnings", `"token": "eyJ`, "All dead: 1 credential revoked."} {
		if !strings.Contains(out, want) {
			t.Errorf("the steps never print %q:\n%s", want, out)
		}
	}
}

func TestExamplesParse(t *testing.T) {
	examples := ""
	for _, block := range docstest.Page("reference/commands.md").Blocks(t) {
		examples += block.Text
	}
	for queue := []*cobra.Command{newRoot("", server.Drivers())}; len(queue) > 0; queue = queue[1:] {
		cmd := queue[0]
		if queue = append(queue, cmd.Commands()...); !cmd.Hidden && !cmd.HasSubCommands() && !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		examples += cmd.Example + "\n"
	}
	all := invocations(examples)
	if len(all) < 30 {
		t.Fatalf("only %d examples were found", len(all))
	}
	for _, args := range all {
		if err := parses(args); err != nil {
			t.Errorf("issuer %s: %v", strings.Join(args, " "), err)
		}
	}
	for _, args := range invocations("issuer chekc\nissuer check --ofline | jq\nissuer token root\nissuer admin revoke --reason 'a b'") {
		if parses(args) == nil {
			t.Errorf("issuer %s was taken", strings.Join(args, " "))
		}
	}
}

var shellToken = regexp.MustCompile(`#.*|\d?[<>]|[|;&()\n]|(?:"[^"]*"|'[^']*'|[^\s"'|;&()<>])+`)

// invocations returns the arguments of each issuer command in shell text.
func invocations(text string) (all [][]string) {
	var words []string
	for _, token := range shellToken.FindAllString(strings.ReplaceAll(text, "\\\n", " ")+"\n", -1) {
		if !strings.ContainsAny(token[:1], "#|;&()<>\n") && token != "2>" {
			words = append(words, strings.Trim(token, `"'`))
			continue
		}
		if start := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") }); start >= 0 && words[start] == "issuer" {
			all = append(all, words[start+1:])
		}
		words = nil
	}
	return all
}

func parses(args []string) error {
	cmd, rest, err := newRoot("", server.Drivers()).Find(args)
	if err != nil {
		return err
	}
	if !cmd.Runnable() {
		return fmt.Errorf("%s does not run", cmd.CommandPath())
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return err
	}
	if !cmd.DisableFlagParsing {
		rest = cmd.Flags().Args()
	}
	return errors.Join(cmd.ValidateArgs(rest), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}
