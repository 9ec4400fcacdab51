package denial

import (
	"regexp"
	"strings"
)

const (
	// maxLines bounds the lines that are parsed, and maxLineBytes each of them.
	maxLines     = 50
	maxLineBytes = 4096
)

// operation is what a program wanted with a path, as far as its message shows.
type operation int

const (
	unknown operation = iota
	reading
	writing
	// removing needs the right to write the path's folder.
	removing
)

// mention is a path that a message says was denied.
type mention struct {
	path      string
	operation operation
}

const quotedPath = "['\"`‘]([^'\"`‘’]+)['\"`’]"

var (
	// afterDenial matches the wording of Node, Python, Rust's tempfile and zsh, which put the path last.
	afterDenial = regexp.MustCompile(`[Pp]ermission denied(?:, \w+|:| \(os error 13\) at path) ` +
		`(?:` + quotedPath + `(?: -> ` + quotedPath + `)?|([/.]\S+)$)`)
	// beforeDenial captures what comes before the denial, in the wording of most others.
	beforeDenial = regexp.MustCompile(`^(.*?)(?:: (?:\[Errno 13\] )?[Pp]ermission denied| EACCES$)`)
	quoted       = regexp.MustCompile("(?:^|[ (])" + quotedPath)
	// verbs start the unquoted messages of dash, Go, git and Node.
	verbs = regexp.MustCompile(`^(?:(?:cannot|can't|could not|unable to) \w+(?: directory| file| to)?` +
		`|open(?:at)?|mkdir(?:at)?|remove|unlinkat|fork/exec|spawn(?:Sync)?) `)

	writeWords  = regexp.MustCompile(`(?i)\b(creat|writ|mkdir|mkdtemp|makedirs|touch|lock|symlink|copyfile|tee:|install)`)
	removeWords = regexp.MustCompile(`(?i)\b(remov|rmdir|unlink|renam|move)`)
	readWords   = regexp.MustCompile(`(?i)\b(cat:|ls:|head:|tail:|grep:|find:|read|scandir|opendir|access|exec|spawn|(cannot|can't) open)`)
)

// These messages name no path. Python shows the call that failed on a line of its own.
var (
	semaphoreWords = regexp.MustCompile(`SemLock|shm_open|sem_open`)
	terminalWords  = regexp.MustCompile(`\b(open|fork)?pty\b|pseudo-terminal|fork failed`)
)

// mentions returns the paths that the messages in output say were denied.
func mentions(output string) (found []mention) {
	parsed, cause, terminalDenied := 0, "", false
	for line := range strings.Lines(output) {
		if line = strings.TrimSpace(line); len(line) > maxLineBytes {
			continue
		}
		if !strings.Contains(line, "ermission denied") && !strings.HasSuffix(line, " EACCES") {
			if line != "" && line != "Caused by:" {
				cause = line
			}
			continue
		}
		if parsed++; parsed > maxLines {
			break
		}
		if line == "Permission denied (os error 13)" {
			line = cause + ": " + line // Cargo names the path on an earlier line.
		}
		terminalDenied = terminalDenied || terminalWords.MatchString(line)
		found = append(found, parseLine(line)...)
	}
	if parsed > 0 && semaphoreWords.MatchString(output) {
		found = append(found, mention{"/dev/shm", writing})
	}
	if strings.Contains(output, "out of pty devices") || terminalDenied {
		found = append(found, mention{"/dev/pts", writing})
	}
	return found
}

func parseLine(line string) (found []mention) {
	var paths []string
	if m := afterDenial.FindStringSubmatch(line); m != nil {
		paths = m[1:]
	} else if m := beforeDenial.FindStringSubmatch(line); m != nil {
		paths = pathsBefore(m[1])
	}
	for _, path := range paths {
		if path != "" {
			line = strings.ReplaceAll(line, path, "")
		}
	}
	wanted := unknown
	switch {
	case removeWords.MatchString(line):
		wanted = removing
	case writeWords.MatchString(line):
		wanted = writing
	case readWords.MatchString(line):
		wanted = reading
	}
	for _, path := range paths {
		if path != "" {
			found = append(found, mention{path, wanted})
		}
	}
	return found
}

// pathsBefore returns the paths in the last clause of a message.
func pathsBefore(text string) (paths []string) {
	if i := strings.LastIndex(text, ": "); i >= 0 {
		text = text[i+2:]
	}
	for _, m := range quoted.FindAllStringSubmatch(text, 2) {
		paths = append(paths, m[1])
	}
	if paths != nil {
		return paths
	}
	if i := strings.Index(text, " /"); i >= 0 && text[0] != '/' {
		return []string{text[i+1:]}
	}
	return []string{verbs.ReplaceAllString(text, "")}
}
