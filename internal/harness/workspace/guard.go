package workspace

import (
	"os"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// Guard applies the rules for defaults to paths that come from elsewhere, such as the user's settings for an agent.
// It is not safe for concurrent use.
type Guard struct{ s *setup }

// NewGuard returns the Guard of a run in the working folder that hides and can write those paths.
func NewGuard(hide, write []string) Guard {
	s := newSetup(Options{Write: write})
	s.distrustsEarlierWrites = true
	s.result.Hidden = confine.FindHidden(append(hide, confine.ToolCredentials(nil)...)).List()
	return Guard{s}
}

// Resolve returns the real path of a file or folder that a default may open. It returns "" if that is missing or hidden,
// or if an agent could have made a link on the way.
func (g Guard) Resolve(path string) string { return g.s.grantable(path) }

// AgentsWrite reports whether this run's agent can change a real path, or that of an earlier run could.
func (g Guard) AgentsWrite(path string) bool { return g.s.agentsWrite(path) }

// writtenMarker is the folder whose presence says that a run was once given a real path with --write.
func writtenMarker(path string) string {
	if state := statePath(path); state != "" {
		return state + ".written"
	}
	return ""
}

// MarkWritten lets the Guard of every later run know that an agent could write to these paths.
func MarkWritten(paths []string) {
	for _, path := range realPaths(paths) {
		if marker := writtenMarker(path); marker != "" {
			_ = os.MkdirAll(marker, 0o700) // With no cache to keep it in, projects are not remembered either.
		}
	}
}

// Covers reports whether one of the folders is or holds path.
func Covers(folders []string, path string) bool {
	return withinAny(confine.RealPath(path), realPaths(folders))
}
