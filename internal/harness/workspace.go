package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
)

// projectRoot returns the top of the repository, or else the working folder.
func projectRoot() string { return workspace.Root() }

// projectStateDir returns the folder that keeps the project's state between runs, and makes it if need be. The agent
// is given only its subfolder "cache".
func projectStateDir() (string, error) { return workspace.StateDir() }

// setUpWorkspace gives the agent what everyday development needs.
func (l *launch) setUpWorkspace() error {
	for tool := range l.broker.Tools {
		if path, err := exec.LookPath(tool); err == nil {
			l.policy.Read = append(l.policy.Read, path)
		}
	}
	l.env["GIT_CONFIG_GLOBAL"] = filepath.Join(l.dir, tempDir, "gitconfig")
	return os.WriteFile(l.env["GIT_CONFIG_GLOBAL"], []byte(gitIdentity()), 0o600)
}

// gitIdentity returns a git config with only the user's name and email address. Their real config may hold tokens.
func gitIdentity() string {
	text := "[core]\nexcludesFile = /dev/null\nattributesFile = /dev/null\n[user]\n"
	// It fails if neither is set.
	out, _ := exec.Command("git", "config", "--global", "--includes", "--null", "--get-regexp", `^user\.(name|email)$`).Output()
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for entry := range strings.SplitSeq(string(out), "\x00") {
		if key, value, ok := strings.Cut(strings.TrimPrefix(entry, "user."), "\n"); ok {
			text += key + ` = "` + escape.Replace(value) + "\"\n"
		}
	}
	return text
}
