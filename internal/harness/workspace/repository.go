package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// gitTimeout bounds a git that waits for ever, as for a named pipe in the place of .git/config.
const gitTimeout = 5 * time.Second

// grantRepository makes the project writable, with its git folder if that lies elsewhere. If the user has made the
// project only readable, so is that folder.
func (s *setup) grantRepository() {
	dotGit := filepath.Join(s.root, ".git")
	readOnly := withinAny(s.root, s.Read) && !withinAny(s.root, s.Write)
	grant := s.grantWrite
	if readOnly {
		grant = s.grantRead
	} else if !s.grantWrite(s.root) {
		s.grantRead(s.root)
		s.grantWrite(dotGit)
	}
	target, ok := strings.CutPrefix(readText(dotGit), "gitdir: ")
	if !ok || s.resolve(dotGit) == "" {
		return
	}
	gitDir := s.resolve(under(s.root, target))
	if gitDir == "" || withinAny(gitDir, s.writable) || readOnly && withinAny(gitDir, s.Read) {
		return
	}
	// The agent can write the .git file, so the folder that it names must name this project in turn. The commondir
	// file, which the agent can write too, is not read: git always makes it lead two folders up.
	common := filepath.Dir(filepath.Dir(gitDir))
	switch {
	case filepath.Base(filepath.Dir(gitDir)) == "worktrees" && isGitDir(common) &&
		s.resolve(under(gitDir, readText(filepath.Join(gitDir, "gitdir")))) == dotGit:
		grant(common)
	case isGitDir(gitDir) && s.resolve(under(gitDir, s.workTreeOf(gitDir))) == s.root:
		grant(gitDir)
	case !s.Unconfined:
		s.notice(fmt.Sprintf("git will not work: .git leads to %s, which does not lead back here; "+
			"run git worktree repair, or if it is this project's, add it with --write", gitDir))
	}
}

// workTreeOf returns the folder that a submodule's git folder belongs to.
func (s *setup) workTreeOf(gitDir string) string {
	out, _ := s.git("config", "--file", filepath.Join(gitDir, "config"), "core.worktree") // It fails if there is none.
	return out
}

// under returns the path that a line in one of git's files means.
func under(dir, line string) string {
	if line = strings.TrimRight(line, "\r\n"); filepath.IsAbs(line) {
		return line
	}
	return dir + "/" + line
}

func isGitDir(dir string) bool {
	return exists(filepath.Join(dir, "HEAD")) && exists(filepath.Join(dir, "objects")) && exists(filepath.Join(dir, "refs"))
}

var errNoGit = errors.New("there is no git")

// git runs git outside any confinement, and so never one that an agent could have put on PATH.
func (s *setup) git(args ...string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path := s.resolve(dir + "/git")
		if _, err := exec.LookPath(path); err != nil || dir == "" || s.agentsWrite(path) {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
		defer cancel()
		out, err := exec.CommandContext(ctx, filepath.Join(dir, "git"), args...).Output() //nolint:gosec // The user's own git.
		return string(out), err
	}
	return "", errNoGit
}
