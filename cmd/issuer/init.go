package main

import (
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/scaffold"
)

func newInit() *cobra.Command {
	var opts scaffold.Options
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a working config, policy and local identities",
		Long: `Write a config, a policy and local identities into DIR, or the current folder.
They need no identity provider and no other server. No file is ever replaced.`,
		Example: `  issuer init
  issuer init my-issuer --listen 127.0.0.1:9400`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := "."
			if len(args) > 0 {
				dir = filepath.Clean(args[0])
			}
			opts.Parts = []scaffold.Part{scaffold.Mail()}
			files, err := scaffold.Write(dir, opts)
			if err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return printJSON(cmd.OutOrStdout(), map[string]any{"dir": dir, "files": files})
			}
			return printNextSteps(cmd.OutOrStdout(), dir, opts.Listen, files)
		},
	}
	cmd.Flags().StringVar(&opts.Listen, "listen", "127.0.0.1:8400", "the loopback address to serve on")
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

// nextSteps passes tokens through pipes, since a command line is public.
const nextSteps = `  issuer check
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

func printNextSteps(w io.Writer, dir, listen string, files []scaffold.File) error {
	err := printTable(w, "WROTE\tWHAT IT IS", files, func(f scaffold.File) []string { return []string{filepath.Join(dir, f.Name), f.About} })
	if err != nil {
		return err
	}
	fmt.Fprint(w, "\nNext, start it:\n\n")
	if dir != "." {
		fmt.Fprintf(w, "  cd %s\n", shellWord(dir))
	}
	_, err = fmt.Fprint(w, strings.ReplaceAll(nextSteps, "URL", "http://"+listen))
	return err
}

var plainWord = regexp.MustCompile(`^[\w./][\w./-]*$`)

// shellWord quotes text for a command that the user will paste.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
