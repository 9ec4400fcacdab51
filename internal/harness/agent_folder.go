package harness

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const shareLoginEvery = 2 * time.Second

// setUpAgentFolder gives the agent a folder of its own in place of the user's, and keeps their logins in step.
func (l *launch) setUpAgentFolder(settings *profile.Settings) error {
	folder, err := workspace.StateDir("agents", l.profile.Name)
	if errors.Is(err, workspace.ErrNoHome) {
		folder = filepath.Join(l.dir, "state")
		err = os.Mkdir(folder, 0o700)
	}
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	l.cleanups = append(l.cleanups, func() { _ = root.Close() }) // It is only a handle.
	if err := settings.Prepare(root); err != nil {
		return err
	}
	if len(settings.Untrusted) > 0 {
		notice("%s lies where an agent could write, so what it names or links to is not granted; "+
			"use --read and --env for that", settings.Untrusted[0])
	}
	l.env[l.profile.State.Variable] = folder
	l.policy.Write = append(l.policy.Write, folder)
	l.policy.Protect = append(l.policy.Protect, settings.Sources...)

	ctx, stop := context.WithCancel(context.Background())
	var work sync.WaitGroup
	work.Go(func() {
		for sleep.For(ctx, shareLoginEvery) == nil {
			_ = settings.ShareLogin(root) // The last call reports.
		}
	})
	l.cleanups = append(l.cleanups, func() {
		stop()
		work.Wait()
		if err := settings.ShareLogin(root); err != nil {
			notice("if the agent renewed its login, yours is out of date: %v", err)
		}
	})
	return nil
}
