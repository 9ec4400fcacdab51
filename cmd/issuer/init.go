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
			return printNextSteps(cmd.OutOrStdout(), dir, files)
		},
	}
	cmd.Flags().StringVar(&opts.Listen, "listen", "127.0.0.1:8400", "the loopback address to serve on")
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func printNextSteps(w io.Writer, dir string, files []scaffold.File) error {
	err := printTable(w, "WROTE\tWHAT IT IS", files, func(f scaffold.File) []string { return []string{filepath.Join(dir, f.Name), f.About} })
	if err != nil {
		return err
	}
	fmt.Fprint(w, "\nNext:\n\n")
	if dir != "." {
		fmt.Fprintf(w, "  cd %s\n", shellWord(dir))
	}
	_, err = fmt.Fprint(w, "  issuer serve\n")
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
