package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// sampleSteps is printed after the mail sample is written. It passes tokens through pipes, since other users can read a
// command line.
const sampleSteps = `  issuer check
  issuer serve &

Get a first credential, with curl and jq: open a session and a turn, and ask for an action.

  session=$(printf '{"task":"try it","principal_token":"%s","agent_token":"%s"}' \
    "$(issuer token principal)" "$(issuer token agent --subject mailbot)" |
    curl -sS URL/v1/sessions -H 'Content-Type: application/json' -d @-)
  printf %s "$session" | jq -j '"Authorization: Bearer " + .session_token' |
    curl -sS URL/v1/sessions/$(printf %s "$session" | jq -r .session_id)/turns \
      -H @- -H 'Content-Type: application/json' -d '{}' | jq -j .turn_token |
    curl -sS URL/oauth/token --data-urlencode subject_token@- -d call_id=1 \
      -d grant_type=urn:ietf:params:oauth:grant-type:token-exchange \
      -d subject_token_type=urn:ietf:params:oauth:token-type:jwt \
      -d 'authorization_details=[{"type":"thread.read","args":{"thread":"42"}}]' | jq .

See it, and kill it:

  issuer admin leases
  issuer admin revoke --all --reason "trying it"
`

// filesText lists the files that init wrote into dir.
func filesText(dir string, files []scaffold.File) string {
	if len(files) == 0 {
		return "The config has all that already, so nothing was written.\n"
	}
	return tableText("WROTE\tWHAT IT IS", files, func(f scaffold.File) []string {
		return []string{filepath.Join(dir, f.Name), f.About}
	})
}

// sampleStepsText says how to try the sample at path.
func sampleStepsText(path, listen string) string {
	text, dir := "\nNext, start it:\n\n", filepath.Dir(path)
	if dir != "." {
		text += fmt.Sprintf("  cd %s\n", shell.Quote(dir))
	}
	if conflictsWithUserConfig(dir) {
		text += fmt.Sprintf("  export ISSUER_CONFIG=\"$PWD/%s\"\n", scaffold.ConfigName)
	}
	return text + strings.ReplaceAll(sampleSteps, "URL", "http://"+listen)
}

// jobStepsText numbers the steps from the config at path, which is absolute, to an agent at work.
func jobStepsText(path string, toDo []string) string {
	if path != userConfig() {
		toDo = append([]string{"Name this config, since it is not the one that --user writes:\n" +
			"export ISSUER_CONFIG=" + shell.Quote(path)}, toDo...)
	}
	return toDoText(append(toDo, "In your project's folder, start claude, codex or any other agent:\nissuer run -- claude"))
}

// toDoText numbers the steps that are left to the user. A step's lines after the first are commands, and are indented.
func toDoText(steps []string) string {
	if len(steps) == 0 {
		return ""
	}
	text := "\nLeft to do:\n"
	for i, step := range steps {
		text += fmt.Sprintf("\n  %d. %s\n", i+1, strings.ReplaceAll(printable.Text(step), "\n", "\n       "))
	}
	return text
}

// secretsInGitWarning returns a warning if any of the files written to dir is private and in a git work tree, or "".
func secretsInGitWarning(dir string, files []scaffold.File) string {
	tree := scaffold.GitWorkTree(dir)
	if tree == "" || !slices.ContainsFunc(files, func(f scaffold.File) bool { return f.Private }) {
		return ""
	}
	return "this put secrets inside the git work tree " + tree + ", where only .gitignore keeps them out of a commit"
}
