package harness

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// A run sends git through a gateway by standing in for git's HTTP transport, in a copy of git's folder of programs.
// Git's own insteadOf would do less well: gh and others read the rewritten remotes and no longer know the forge, and
// the forge's public repositories, which need no lease, could not be fetched.

const gitProgramsDir = "git-core"

// gitForge returns the address of the forge if git reaches it through a gateway, or else "".
func (l *launch) gitForge() string {
	entry := l.broker.Tools["git"]
	forge := entry.Forge
	for _, choice := range entry.Choices() {
		forge = cmp.Or(forge, l.opts.issuer.Actions[choice.Action].GitForge)
	}
	return strings.TrimRight(forge, "/")
}

// routeGit has the agent's git start helper in place of its HTTP transport.
func (l *launch) routeGit(helper string) error {
	forge := l.gitForge()
	if forge == "" {
		return nil
	}
	query := exec.Command("git", "--exec-path")
	query.Env = []string{}
	out, err := query.Output()
	if err != nil {
		notice("git is not sent through its gateway, since `git --exec-path` failed: %v", err)
		return nil
	}
	original, dir := strings.TrimSpace(string(out)), filepath.Join(l.dir, gitProgramsDir)
	programs, err := os.ReadDir(original)
	err = cmp.Or(err, os.Mkdir(dir, 0o700))
	for _, program := range programs {
		from, to := filepath.Join(original, program.Name()), filepath.Join(dir, program.Name())
		if name := program.Name(); name != "git-remote-http" && name != "git-remote-https" {
			err = cmp.Or(err, os.Symlink(from, to))
			continue
		}
		script := "#!/bin/sh\nexec " + helper + "git-remote " + shell.Quote(from) + " " + shell.Quote(forge) + " \"$@\"\n"
		err = cmp.Or(err, os.WriteFile(to, []byte(script), 0o700)) //nolint:gosec // It is a script.
	}
	l.env["GIT_EXEC_PATH"] = dir
	l.env[originVar("git")] = originOf(forge)
	return err
}

// GitRemote runs git's own HTTP transport for a remote's name and address, which are args. For a repository at the
// forge it first gets a lease, and gives the transport the gateway's address and the lease's token.
func GitRemote(ctx context.Context, transport, forge string, args []string) error {
	env, last := inheritedEnv(), len(args)-1
	if repo := repoAt(forge, args[last]); repo != "" {
		d, err := fetchDelivery(ctx, broker.Use{Tool: "git", Repo: repo})
		switch {
		case err != nil:
			notice("%s. Git goes on without a credential, which works only to fetch a public repository.",
				strings.TrimSuffix(err.Error(), "."))
			maps.Copy(env, gitConfig("credential.helper", ""))
			env["GIT_TERMINAL_PROMPT"] = "0"
		case d.GitRoute != nil:
			args[last] = d.GitRoute.Gateway + "/" + repo + ".git"
			for name, token := range d.Secrets {
				env[name] = token.Reveal()
				maps.Copy(env, gitHelperConfig(d.GitOrigin, name, withoutProxy(d.GitRoute.Gateway)...))
			}
		}
	}
	return cannotRun(syscall.Exec(transport, append([]string{transport}, args...), env.list())) //nolint:gosec // The run named it.
}

// gitRouteConfig returns git's settings, as keys and values in alternation, that send a forge's addresses to a gateway.
// They are for one command that holds the lease.
func gitRouteConfig(route *backends.GitRoute) []string {
	if route == nil {
		return nil
	}
	// An address that is missed must not be reached with the person's own key.
	pairs := append(withoutProxy(route.Gateway), "protocol.ssh.allow", "never")
	remotes, _ := exec.Command("git", "config", "--get-regexp", `^remote\..*url$`).Output() // It fails outside a repository.
	for _, prefix := range append(workspace.SSHPrefixes(route.Forge, strings.Fields(string(remotes))...), route.Forge+"/") {
		// The longest prefix wins, so those with a repository go before the person's own rules for the forge.
		for _, repo := range append([]string{""}, route.Repositories...) {
			key := "url." + route.Gateway + "/" + repo
			pairs = append(pairs, key+".insteadOf", prefix+repo, key+".pushInsteadOf", prefix+repo)
		}
	}
	return pairs
}

// withoutProxy returns git's setting to reach a gateway on loopback directly. A proxy could not, and would see the
// token in plain text.
func withoutProxy(gateway string) []string {
	host := hostInURL(gateway)
	if address, err := netip.ParseAddr(host); err == nil && address.IsLoopback() || host == "localhost" {
		return []string{"http." + gateway + "/.proxy", ""}
	}
	return nil
}
