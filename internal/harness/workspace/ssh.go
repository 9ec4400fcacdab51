package workspace

import (
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// sshScript is git's ssh when the agent has no key. It must not prompt, over the agent's screen, for an unknown host.
const sshScript = `#!/bin/sh
ssh -o BatchMode=yes "$@" && exit
status=$?
case $status in 127 | 255)
	echo "issuer: this run has no SSH key; use an https remote and map git in tools.yaml, or restart with --expose ~/.ssh" >&2
esac
exit $status
`

// sshRemote matches an SSH address up to its path, and captures the host.
var sshRemote = lazy.Regexp(`^(?:ssh://(?:[\w.-]+@)?([\w.-]+)(?::\d+)?/|[\w.-]+@([\w.-]+):)`)

// SSHPrefixes returns what the SSH addresses of a forge's repositories start with: the usual forms, and those of the
// given remotes that have its host with another user or port.
func SSHPrefixes(forge string, remotes ...string) (prefixes []string) {
	u, err := url.Parse(forge)
	if err != nil || u.Host == "" {
		return nil
	}
	for _, form := range []string{"git@%s:", "ssh://git@%s/", "ssh://git@%s:22/", "ssh://git@ssh.%s:443/"} {
		prefixes = append(prefixes, fmt.Sprintf(form, u.Hostname()))
	}
	for _, remote := range remotes {
		found := sshRemote().FindStringSubmatch(remote)
		if found != nil && strings.EqualFold(found[1]+found[2], u.Hostname()) && !slices.Contains(prefixes, found[0]) {
			prefixes = append(prefixes, found[0])
		}
	}
	return prefixes
}

// hasSSH reports whether the user has left the agent a way to log in by SSH.
func (s *setup) hasSSH() bool {
	keys := confine.RealPath(userPath("~/.ssh"))
	if slices.ContainsFunc([]string{"SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND"}, s.passedByFlag) {
		return true
	}
	holdsKey := func(exposed string) bool {
		isKnownHosts := strings.HasPrefix(filepath.Base(exposed), "known_hosts")
		return confine.Within(keys, exposed) || confine.Within(exposed, keys) && !isKnownHosts
	}
	return exists(keys) && (s.Unconfined || slices.ContainsFunc(realPaths(s.Expose), holdsKey))
}
