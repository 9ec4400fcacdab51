package harness

import (
	"context"
	"maps"
	"os"
	"syscall"
	"time"

	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

// Shim runs the real tool args[0] with the variables of its lease. If the lease is for this command alone, it waits for
// the tool and releases the lease. Otherwise the tool replaces this process.
func Shim(ctx context.Context, args []string) error {
	env := inheritedEnv()
	removeShimsFromPATH()
	cmd, err := findCommand(args)
	if err != nil {
		return err
	}
	replace := func() error {
		return cannotRun(syscall.Exec(cmd.Path, args, env.list())) //nolint:gosec // Running the tool is the point.
	}
	if args[0] == "kubectl" {
		keepKubectlOutOfHome(env)
	}
	// Tools are probed for their version, which should spend no budget.
	if len(args) == 2 && (args[1] == "--version" || args[1] == "--help") || isLocalKubectl(args) {
		return replace()
	}
	var d delivery
	if args[0] == "gh" {
		d, err = fetchForGH(ctx, args[1:])
	} else {
		d, err = fetchDelivery(ctx, broker.Use{Tool: args[0], Command: args})
	}
	if err != nil {
		return err
	}
	maps.Copy(env, d.settings())
	d.bypassProxies(env)
	switch {
	case d.release == nil && args[0] == "aws": // It needs only the region and endpoint: credential_process renews its keys.
		env[toolmap.ActionVar] = d.action
		return replace()
	case d.release == nil: // Files go into the run's own temporary folder, which is removed when the run ends.
		if err := d.setSecrets(env, inRunFolder(tempDir)); err != nil {
			return err
		}
		return replace()
	}

	caught := catchSignals()
	defer releaseAll([]broker.Release{d.release})
	files, err := os.MkdirTemp(inRunFolder(tempDir), "lease-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(files)
	if err := d.setSecrets(env, files); err != nil {
		return err
	}
	cmd.Env = env.list()
	if err := cmd.Start(); err != nil {
		return cannotRun(err)
	}
	if err = caught.wait(cmd); err != nil && time.Now().After(d.expiresAt) {
		notice("the lease for %s ended while the command ran; give it a longer ttl in the tool map", d.action)
	}
	return err
}
