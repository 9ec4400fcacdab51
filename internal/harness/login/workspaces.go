package login

import (
	"os"
	"path/filepath"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/tokens"
)

// A config file in the working folder goes before a login, and can have the issuer read any file and send it anywhere.
// An agent that wrote one would get the login at the next run. So the store remembers where agents could write.

func (s Store) workspaceMark(folder string) string {
	return filepath.Join(s.dir, "workspaces", nameOf(folder))
}

// NoteWorkspaces records that an agent or a tool is about to be given these folders to write in.
func (l *Login) NoteWorkspaces(folders ...string) error {
	for _, folder := range folders {
		mark := l.store.workspaceMark(confine.RealPath(folder))
		if err := os.MkdirAll(filepath.Dir(mark), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(mark, nil, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// AgentMayHaveWritten reports whether the person is signed in, and folder lies in one that NoteWorkspaces was given.
func (s Store) AgentMayHaveWritten(folder string) bool {
	if !s.Has(tokens.Principal) && !s.Has(tokens.Admin) {
		return false
	}
	// The root is never granted as a working folder.
	for folder = confine.RealPath(folder); folder != "/"; folder = filepath.Dir(folder) {
		if _, err := os.Stat(s.workspaceMark(folder)); err == nil {
			return true
		}
	}
	return false
}
