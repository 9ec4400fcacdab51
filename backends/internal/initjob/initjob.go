// Package initjob writes the rules and tool-map entries that the built-in backends give `issuer init`. A job has an
// action that reads, JOB.read, and may have one that also writes, JOB.write.
package initjob

import (
	"fmt"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// Actions returns the job's actions that req asks for.
func Actions(req backends.InitRequest, job string) []string {
	if req.Write {
		return []string{job + ".read", job + ".write"}
	}
	return []string{job + ".read"}
}

// Permit returns a rule for one action alone, so that it allows nothing that the config had, or gets later.
func Permit(id, action, condition string) string {
	return fmt.Sprintf("@id(%q)\npermit (principal, action == Action::%q, resource)%s;\n", id, action, condition)
}

// Tool returns an entry with a lease for each command. It reads, unless the command's arguments match writes. args is
// those of both actions in YAML, or "".
func Tool(req backends.InitRequest, program, job, args, writes string) string {
	choice := func(action, indent string) string {
		if args == "" {
			return "action: " + action + "\n"
		}
		return "action: " + action + "\n" + indent + "args: " + args + "\n"
	}
	text := "  " + program + ":\n    " + choice(job+".read", "    ") + "    lease: command\n"
	if req.Write {
		text += "    also:\n      - " + choice(job+".write", "        ")
		text += "        when: '" + strings.ReplaceAll(writes, "'", "''") + "'\n"
	}
	if req.Ask {
		text += "        ask: true\n"
	}
	return text
}
