package broker

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/jitissuer/jit-issuer/internal/harness/process"
)

const (
	// maxToolCalls covers the calls that an agent and its sub-agents make at once.
	maxToolCalls = 64
	// maxCommandBytes bounds what a caller sends of a command.
	maxCommandBytes = 16 << 10
)

// toolCalls remembers the agent's latest shell commands, to tell which of them a lease is for. No agent passes a
// call's id on to its command.
type toolCalls struct {
	mu     sync.Mutex
	recent []toolCall
}

type toolCall struct{ id, command, words string }

func (c *toolCalls) add(id, command string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = slices.Insert(c.recent[:min(len(c.recent), maxToolCalls-1)], 0, toolCall{id, command, normalize(command)})
}

// describe returns the id of the tool call that a command is part of, if any, and the command as a line of shell.
// That call is the latest one that has the command in it, or whose text is in the arguments of an ancestor.
func (c *toolCalls) describe(command []string, lineage []process.Process) (id, text string) {
	if len(command) == 0 {
		return "", ""
	}
	command = append([]string{filepath.Base(command[0])}, command[1:]...)
	text = displayCommand(command)
	own := normalize(strings.Join(command, " "))
	var above strings.Builder
	// The top one is the agent, whose arguments may hold a prompt.
	for _, p := range lineage[:max(0, len(lineage)-1)] {
		above.WriteString(normalize(strings.Join(p.Args, " ")))
	}
	c.mu.Lock()
	recent := slices.Clone(c.recent)
	c.mu.Unlock()
	i := slices.IndexFunc(recent, func(call toolCall) bool {
		return strings.Contains(call.words, own) || strings.TrimSpace(call.words) != "" && strings.Contains(above.String(), call.words)
	})
	if i < 0 {
		return "", text
	}
	if recent[i].words != own {
		text += "  # in: " + recent[i].command
	}
	return recent[i].id, text
}

var unquote = strings.NewReplacer(`'`, "", `"`, "", `\`, "", ";", " ; ")

// normalize takes out the quoting, which each shell on the way changes, and puts one space around each word.
func normalize(text string) string {
	return " " + strings.Join(strings.Fields(unquote.Replace(text)), " ") + " "
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// displayCommand joins args for a person to read, and not for a shell. It escapes no quote, so that a password inside
// an argument can still be recognised and masked.
func displayCommand(args []string) string {
	words := slices.Clone(args)
	for i, word := range words {
		if strings.Contains(word, "'") {
			words[i] = `"` + word + `"`
		} else if !plainWord.MatchString(word) {
			words[i] = "'" + word + "'"
		}
	}
	return strings.Join(words, " ")
}

// helperOwner returns the process that a credential helper, the first of lineage, works for. Programs start their
// helpers through a shell, and git does so from programs of its own, such as git-remote-https.
func helperOwner(tool string, lineage []process.Process) process.Process {
	i := min(1, len(lineage)-1)
	for i+1 < len(lineage) && slices.Contains([]string{"sh", "dash", "bash"}, lineage[i].Name()) && startsOnlyAHelper(lineage[i]) {
		i++
	}
	for tool == "git" && i+1 < len(lineage) && isGitTransport(lineage[i]) {
		i++
	}
	return lineage[i]
}

// startsOnlyAHelper tells the shell that git or an SDK puts between itself and a helper from the agent's own.
func startsOnlyAHelper(p process.Process) bool {
	return slices.ContainsFunc(p.Args, func(arg string) bool {
		return strings.Contains(arg, " helper git ") || strings.Contains(arg, AWSScriptName)
	})
}

func isGitTransport(p process.Process) bool {
	return strings.HasPrefix(p.Name(), "git-remote-") ||
		p.Name() == "git" && len(p.Args) > 1 && (strings.HasPrefix(p.Args[1], "remote-") || p.Args[1] == "credential")
}
