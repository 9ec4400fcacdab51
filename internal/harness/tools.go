package harness

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// The subfolders of a run's temporary folder. A shim is a script in shimDir that has a tool's name, and starts the real
// tool with a credential.
const (
	brokerDir = "broker"
	shimDir   = "bin"
	tempDir   = "tmp"
)

// brokerFolder returns "" outside a run.
func brokerFolder() string { return os.Getenv(BrokerVar) }

// inRunFolder returns the path of an entry in the enclosing run's temporary folder.
func inRunFolder(name string) string { return filepath.Join(filepath.Dir(brokerFolder()), name) }

func brokerClient() broker.Client {
	return broker.Client{Dir: brokerFolder(), OnApproval: noticeWaiting}
}

// removeShimsFromPATH takes the run's shims off this process's PATH, so that a lookup finds the real tool.
func removeShimsFromPATH() {
	if brokerFolder() == "" {
		return
	}
	shims := inRunFolder(shimDir)
	others := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return sameFile(dir, shims) })
	_ = os.Setenv("PATH", strings.Join(others, string(filepath.ListSeparator))) // The text came from the environment.
}

// setUpTools writes shims and config files into the run's folder, and sets variables, so that the tools of the map get
// their credentials from the broker. The agent can change none of them, nor take the broker away from its own hooks.
func (l *launch) setUpTools() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	in := func(names ...string) string { return filepath.Join(l.dir, filepath.Join(names...)) }
	for _, name := range []string{brokerDir, shimDir, tempDir} {
		err = cmp.Or(err, os.Mkdir(in(name), 0o700))
	}
	write := func(path, text string) {
		err = cmp.Or(err, os.WriteFile(path, []byte(text), 0o700)) //nolint:gosec // Some are scripts.
	}
	err = cmp.Or(err, os.Symlink(self, in(shimDir, "issuer")))
	helper := shell.Quote(self) + " helper "
	maps.Copy(l.env, environment{
		BrokerVar: in(brokerDir), "TMPDIR": in(tempDir), "PATH": in(shimDir) + string(filepath.ListSeparator) + l.env["PATH"],
		"AWS_CONFIG_FILE": in("awsconfig"), "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "GH_CONFIG_DIR": in(tempDir, "gh"),
	})
	write(in("awsconfig"), "")
	l.policy.Read = append(l.policy.Read, self, l.dir)
	l.policy.Connect = append(l.policy.Connect, in(brokerDir))
	l.policy.Write = append(l.policy.Write, in(tempDir), "/dev/ptmx")
	for tool := range l.broker.Tools {
		if tool == "aws" {
			script := in(broker.AWSScriptName)
			write(script, broker.AWSCacheScript+"exec "+helper+"aws\n")
			write(in("awsconfig"), "[default]\ncredential_process = /bin/sh "+shell.Quote(script)+" "+shell.Quote(in(brokerDir))+"\n")
		}
		if tool == "git" {
			// The empty helper drops the system's, which might save the token.
			maps.Copy(l.env, gitConfig(
				"credential.helper", "", "credential.helper", "!"+helper+"git", "credential.useHttpPath", "true"))
		} else {
			write(in(shimDir, tool), "#!/bin/sh\nexec "+helper+"shim "+tool+" \"$@\"\n")
		}
	}
	maps.Copy(l.env, toolOrigins(l.opts.issuer, l.broker.Tools))
	return cmp.Or(err, l.routeGit(helper))
}

// fetchDelivery asks the run's broker for the lease of a use of a tool, and returns its delivery.
func fetchDelivery(ctx context.Context, use broker.Use) (delivery, error) {
	if brokerFolder() == "" {
		return delivery{}, errors.New("a helper works only under `issuer run`")
	}
	use.Action = os.Getenv(toolmap.ActionVar)
	lease, err := brokerClient().ToolLease(ctx, use)
	if err != nil {
		return delivery{}, err
	}
	if use.Command == nil && lease.Release != nil {
		return delivery{}, errors.New("the run cannot see which program started this helper, " +
			"so it cannot give that a lease of its own; use issuer exec")
	}
	d, err := deliveryOf(lease.Lease)
	d.action, d.release = lease.Action, lease.Release
	return d, err
}
