package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// GapsVar names the variable that lists the accepted gaps in confinement, as --accept-gap does. A run sets it for the
// agent, so that an exec inside the run accepts the same gaps.
const GapsVar = "ISSUER_ACCEPT_GAP"

// ConfineOptions holds the flags that say which files, variables and hosts the child process may use.
type ConfineOptions struct {
	Read, Write, Hide []string
	// Expose takes paths, with what is under them, off the list of hidden ones.
	Expose []string
	// Env names variables to pass on.
	Env        []string
	AcceptGaps []string
	// AllowHosts, unless empty, limits the network to these, NeededHosts and the backends of the leases. Each is HOST[:PORT].
	AllowHosts, NeededHosts []string
	// Off turns confinement off, for a user who isolates the child by other means. The environment is still scrubbed.
	Off bool
}

func (o ConfineOptions) check() error {
	for _, path := range slices.Concat(o.Read, o.Write, o.Expose) {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("--read, --write and --expose take a path that exists: %w", err)
		}
	}
	if slices.ContainsFunc(o.Env, func(name string) bool { return strings.Contains(name, "=") }) {
		return errors.New("--env takes a variable's name alone, since a command line is public; " +
			"set the variable before running issuer")
	}
	for _, name := range o.AcceptGaps {
		if !slices.Contains(confine.GapNames, name) {
			return fmt.Errorf("there is no gap %.80q; %s", name, setting.Suggest(name, confine.GapNames))
		}
	}
	return nil
}

// confinement starts a child process within the limits of plan, which is nil if confinement is off.
type confinement struct{ plan *confine.Plan }

// prepare completes policy with the flags, the working folder and the user's long-lived credentials, and works out how
// to enforce it. It fails if some part cannot be enforced and the user has not accepted that gap.
func (o ConfineOptions) prepare(policy confine.Policy) (confinement, error) {
	if o.Off && len(o.AllowHosts) > 0 {
		text := "with --unconfined, a program that ignores the proxy variables can reach any host"
		return confinement{}, o.refuseGaps(confine.Gap{Name: confine.HostsGap, Text: text})
	}
	if o.Off {
		return confinement{}, nil
	}
	policy.Read, policy.Expose = slices.Concat(policy.Read, o.Read, o.Expose), o.Expose
	if path := postgresRoots("verify-full"); path != "" {
		policy.Read = append(policy.Read, path)
	}
	policy.Protect = slices.DeleteFunc(policy.Protect, func(path string) bool { return path == "" })
	for _, name := range trustVars {
		if path := os.Getenv(name); path != "" {
			policy.Read = append(policy.Read, path)
		}
	}
	policy.Write = slices.Concat(policy.Write, o.Write)
	// At the root, as in many containers, the working folder would be everything.
	if !sameFile(".", "/") {
		policy.Write = append(policy.Write, ".")
	}
	policy.Hide = o.hidden(policy.Hide)
	plan, err := confine.Prepare(policy)
	if err != nil {
		return confinement{}, &ExitError{StatusUnconfined,
			fmt.Errorf("%w; work elsewhere, or leave that reachable with --expose", err)}
	}
	return confinement{plan}, o.refuseGaps(plan.Gaps...)
}

// hidden returns paths, those of --hide and the user's long-lived credentials, but for what --expose names.
func (o ConfineOptions) hidden(paths []string) []string {
	return slices.DeleteFunc(slices.Concat(paths, o.Hide, confine.LongLivedCredentials()), func(path string) bool {
		return path == "" || o.exposes(path)
	})
}

// refuseGaps returns an error that names those of gaps that the user has not accepted, if there are any.
func (o ConfineOptions) refuseGaps(gaps ...confine.Gap) error {
	var names, texts []string
	for _, gap := range gaps {
		if !slices.Contains(o.AcceptGaps, gap.Name) {
			names, texts = append(names, gap.Name), append(texts, gap.Text)
		}
	}
	if names != nil {
		text := fmt.Sprintf("%s; to go ahead anyway, add --accept-gap %s", strings.Join(texts, "; "), strings.Join(names, ","))
		return &ExitError{StatusUnconfined, errors.New(printable.Line(text))}
	}
	return nil
}

// listHidden returns paths and those of --hide, as the value of hiddenVar.
func (o ConfineOptions) listHidden(paths []string) string {
	list := []string{}
	for _, path := range slices.Concat(paths, o.Hide) {
		if absolute, err := filepath.Abs(path); err == nil && path != "" && !o.exposes(path) {
			list = append(list, absolute)
		}
	}
	text, _ := json.Marshal(list) // Strings always encode.
	return string(text)
}

// exposes reports whether --expose names path or a folder above it.
func (o ConfineOptions) exposes(path string) bool {
	path, _ = filepath.Abs(path) // On failure nothing matches.
	for ; len(o.Expose) > 0 && len(path) > 1; path = filepath.Dir(path) {
		if slices.ContainsFunc(o.Expose, func(exposed string) bool { return sameFile(exposed, path) }) {
			return true
		}
	}
	return false
}

func sameFile(a, b string) bool {
	x, errA := os.Stat(a)
	y, errB := os.Stat(b) //nolint:gosec // The paths are the user's own.
	return errA == nil && errB == nil && os.SameFile(x, y)
}

func (c confinement) start(cmd *exec.Cmd) (err error) {
	if c.plan == nil {
		err = cmd.Start()
	} else {
		err = c.plan.Start(cmd)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, confine.ErrIsolation):
		return &ExitError{StatusUnconfined, err}
	case c.plan != nil:
		return cannotRunConfined(err)
	}
	return cannotRun(err)
}

// cannotRunConfined is cannotRun for a program that confinement may have kept from starting.
func cannotRunConfined(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w; if its interpreter lies outside the system's folders, add that one's with --read", err)
	}
	return cannotRun(err)
}

// noticeRestrictedFolders tells the user of each writable folder in which the child cannot create or delete entries.
func (c confinement) noticeRestrictedFolders() {
	if c.plan == nil {
		return
	}
	for _, f := range c.plan.Restricted {
		notice("to guard %s, nothing can be added to or removed from %s itself; work in a folder that holds no secret",
			f.Contains, f.Folder)
	}
}
