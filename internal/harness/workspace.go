package harness

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
)

// setUpWorkspace gives the agent what everyday development needs.
func (l *launch) setUpWorkspace() error {
	flags, dir := l.opts.Confine, filepath.Join(l.dir, "workspace")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	workspace.MarkWritten(flags.Write)
	result, err := workspace.Prepare(workspace.Options{
		Dir: dir, Temp: filepath.Join(l.dir, tempDir), Env: l.env, PassedVars: flags.Env,
		Read: slices.Concat(l.policy.Read, flags.Read), Write: slices.Concat(l.policy.Write, flags.Write),
		Expose: flags.Expose, Hide: l.hidden(), Unconfined: l.unconfined(),
		Programs:  slices.AppendSeq([]string{l.cmd.Path}, maps.Keys(l.broker.Tools)),
		GitOrigin: cmp.Or(l.gitForge(), l.env[originVar("git")]), GitHasGateway: l.gitForge() != "",
		MayWrite: l.keepsPATHSafe,
	})
	if err != nil {
		return err
	}
	for _, text := range result.Notices {
		notice("%s", text)
	}
	l.policy.Read = append(l.policy.Read, result.Read...)
	l.policy.Write = append(l.policy.Write, result.Write...)
	l.policy.Hide = append(l.policy.Hide, result.Hide...)
	return l.recordLimits(result.Hidden, result.Writable)
}

// hidden returns the paths that the run hides so far.
func (l *launch) hidden() []string { return l.opts.Confine.hidden(l.policy.Hide) }

// keepsPATHSafe reports whether the run would pass checkPATH with folder writable.
func (l *launch) keepsPATHSafe(folder string) bool {
	plan, err := confine.Prepare(confine.Policy{Write: []string{folder}})
	return err == nil && l.opts.checkPATH(confinement{plan: plan}) == nil
}
