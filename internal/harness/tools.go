package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/client"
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

func brokerFolder() string { return os.Getenv(BrokerVar) }

func brokerClient() broker.Client {
	return broker.Client{Dir: brokerFolder(), OnApproval: noticeWaiting}
}

// removeShimsFromPATH takes the run's shims off this process's PATH, so that a lookup finds the real tool.
func removeShimsFromPATH() {
	if brokerFolder() == "" {
		return
	}
	shims := filepath.Join(filepath.Dir(brokerFolder()), shimDir)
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
	write := func(path, text string) { err = cmp.Or(err, os.WriteFile(path, []byte(text), 0o700)) } //nolint:gosec // Some are scripts.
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
			write(in(broker.AWSScriptName), broker.AWSCacheScript+"exec "+helper+"aws\n")
			write(in("awsconfig"), "[default]\ncredential_process = /bin/sh "+shell.Quote(in(broker.AWSScriptName))+" "+shell.Quote(in(brokerDir))+"\n")
		}
		if tool == "git" {
			// The empty helper drops the system's, which might save the token.
			maps.Copy(l.env, gitConfig("credential.helper", "", "credential.helper", "!"+helper+"git", "credential.useHttpPath", "true"))
		} else {
			write(in(shimDir, tool), "#!/bin/sh\nexec "+helper+"shim "+tool+" \"$@\"\n")
		}
	}
	maps.Copy(l.env, toolOrigins(l.opts.issuer, l.broker.Tools))
	return cmp.Or(err, l.routeGit(helper))
}

// fetch asks the run's broker for the lease of a use of a tool, and returns its delivery.
func fetch(ctx context.Context, use broker.Use) (delivery, error) {
	if brokerFolder() == "" {
		return delivery{}, errors.New("a helper works only under `issuer run`")
	}
	use.Action = os.Getenv(toolmap.ActionVar)
	lease, err := brokerClient().ToolLease(ctx, use)
	if err != nil {
		return delivery{}, err
	}
	if use.Command == nil && lease.Release != nil {
		return delivery{}, errors.New("the run cannot see which program started this helper, so it cannot give that a lease of its own; use issuer exec")
	}
	d, err := deliveryOf(lease.Lease)
	d.action, d.release = lease.Action, lease.Release
	return d, err
}

// AWSCredentialProcess writes the aws tool's keys as the credential_process of the AWS CLI and SDKs must.
func AWSCredentialProcess(ctx context.Context, out io.Writer) error {
	d, err := fetch(ctx, broker.Use{Tool: "aws"})
	if err != nil {
		return err
	}
	text, err := d.awsKeys()
	if err == nil {
		_, err = fmt.Fprintln(out, text)
	}
	return err
}

// awsKeys returns what AWSCredentialProcess writes for a lease.
func awsKeys(lease *client.Lease) (string, error) {
	d, err := deliveryOf(lease)
	if err != nil {
		return "", err
	}
	return d.awsKeys()
}

func (d delivery) awsKeys() (string, error) {
	if !d.hasAWSKeys() {
		return "", fmt.Errorf("the tool map gives aws an action of a %s backend", d.backendType)
	}
	return d.secretText(), nil
}
