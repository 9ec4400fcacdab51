package cli

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/cli/mcpimport"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// reportText says what became of each server, and what is left to the user.
func (o *importMCPOptions) reportText(result mcpimport.Result) string {
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(printable.Line(fmt.Sprintf(format, args...)) + "\n")
	}
	list := func(label string, items []string) {
		if items != nil {
			line("  %s: %s", label, strings.Join(items, ", "))
		}
	}
	flag := ""
	if o.Config != userConfig() {
		flag = " --config " + shell.Quote(o.Config)
	}
	text.WriteString(filesText(filepath.Dir(o.Config), result.Files))
	for _, s := range result.Servers {
		line("")
		switch {
		case s.Left != "":
			line("%s stays as it was: %s", s.Name, s.Left)
		case s.Known:
			line("%s is the backend %s, which the issuer has already.", s.Name, s.Backend)
		default:
			line("%s is now the backend %s.", s.Name, s.Backend)
		}
		var reads, others []string
		for _, tool := range s.Tools {
			switch {
			case tool.Suspicions != nil:
				line("  HIDDEN: %.80s looks poisoned, as it %s. See it with: issuer review %s%s",
					tool.Name, strings.Join(tool.Suspicions, " and "), s.Backend, flag)
			case tool.Read:
				reads = append(reads, tool.Name)
			default:
				others = append(others, tool.Name)
			}
		}
		list("Taken for reads, on the server's own word", reads)
		list("Each call waits for a yes", others)
		list("It may read", s.Read)
		list("It may change", s.Write)
	}
	line("")
	if o.Client != nil {
		line("%s now starts the issuer in their place. Restart its client, and any issuer that is running.", o.Client.Path)
	} else {
		line("Restart any issuer that is running. A client starts one with: %s mcp --config %s",
			shell.Quote(o.Command[0]), shell.Quote(o.Config))
	}
	fmt.Fprintf(&text, "\nWhile a call waits for a yes, see it and answer from another terminal:\n"+
		"\n  issuer admin approvals%s\n  issuer admin approve ID%[1]s\n\n"+
		"or in a browser, after: issuer admin console%[1]s\n", printable.Line(flag))
	if result.ToDelete != nil {
		text.WriteString("\nLeft to delete:\n\n")
	}
	for i, step := range result.ToDelete {
		line("  %d. %s", i+1, step)
	}
	return text.String()
}
