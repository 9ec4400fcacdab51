package server

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	// The files are polled, because polling also sees a swapped symlink or a change on a network mount. A change is
	// applied once two polls in a row have read the same content.
	pollFilesEvery = time.Second
	// Files that failed to load are tried again even if they are unchanged, since the cause may lie outside them.
	retryReloadEvery = 10 * time.Second
)

var errStillChanging = errors.New("the files changed while they were read; reload again once they are written")

// reloads is what the server knows of its config and policy files.
type reloads struct {
	mu sync.Mutex
	// The files as they were when last applied, when a reload was last tried, and at the last poll.
	running, tried, lastPolled configFiles
	// lastError is why the last reload failed, or "".
	lastError string
	triedAt   time.Time
}

// Reload reads the config and the policy again, and applies the policy, the
// catalogue, admins and approvals together. After an error, nothing has changed.
// Other settings keep their running values, and a change to one is logged.
func (s *Server) Reload() error {
	if s.opts.Reload == nil {
		return errors.New("this server has no files to reload")
	}
	r := &s.reloads
	r.mu.Lock()
	defer r.mu.Unlock()
	files := readConfigFiles(s.config.Load())
	needRestart, err := s.reload(files)
	s.reportReload(files, needRestart, err, true)
	return err
}

func (s *Server) watchConfig(context.Context) error {
	if s.opts.Reload == nil {
		return nil
	}
	// tried stays empty, so the first polls cause a reload, and an edit made during start-up is not missed.
	s.reloads.running = readConfigFiles(s.config.Load())
	s.every(pollFilesEvery, "watch the config", func(context.Context) error { s.pollFiles(); return nil })
	return nil
}

// pollFiles reloads the files if they have changed and then stayed the same for one poll.
func (s *Server) pollFiles() {
	r := &s.reloads
	r.mu.Lock()
	defer r.mu.Unlock()
	files := readConfigFiles(s.config.Load())
	stable := files.equal(r.lastPolled)
	r.lastPolled = files
	if files.equal(r.running) {
		r.running = files // The same text may be in a new file.
	}
	retryDue := r.lastError != "" && time.Since(r.triedAt) >= retryReloadEvery
	if !stable || files.equal(r.tried) && !retryDue {
		return
	}
	if err := files.checkNotTruncated(r.running); err != nil {
		s.reportReload(files, nil, err, false)
		return
	}
	needRestart, err := s.reload(files)
	if !errors.Is(err, errStillChanging) {
		s.reportReload(files, needRestart, err, false)
	}
}

// reportReload records a reload's outcome. It logs it if the reload was requested, or if the outcome differs from
// the last.
func (s *Server) reportReload(files configFiles, needRestart []string, err error, requested bool) {
	r := &s.reloads
	if err != nil {
		if requested || !files.equal(r.tried) || err.Error() != r.lastError {
			s.log.Error("cannot reload, so the running config and policy stay", "error", err)
			s.telemetry.ReloadFailed()
		}
		r.tried, r.triedAt, r.lastError = files, time.Now(), err.Error()
		return
	}
	cfg := s.config.Load()
	if requested || r.lastError != "" || !files.equal(r.running) {
		s.log.Info("reloaded the config and the policy", "actions", len(cfg.Actions))
		s.logPolicyWarnings()
	}
	if len(needRestart) > 0 {
		s.log.Warn("changed settings keep their running values until a restart", "keys", needRestart)
	}
	s.telemetry.Reloaded(len(needRestart) > 0)
	r.running, r.tried, r.lastError = files, files, ""
}

func (s *Server) logPolicyWarnings() {
	for _, warning := range s.config.Load().Policy.Warnings() {
		s.log.Warn("the policy may not do what it says", "warning", warning)
	}
}

// reload loads and applies the files. It returns the keys that have changed but take effect only after a restart.
func (s *Server) reload(files configFiles) (needRestart []string, err error) {
	running := s.config.Load()
	loaded, err := s.opts.Reload()
	if !files.equal(readConfigFiles(running)) {
		return nil, errStillChanging
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkBackends(running, loaded); err != nil {
		return nil, err
	}
	// A forbid that names a provider which is not running would match nobody.
	if err := loaded.Policy.CheckProviders(running.ProviderNames(tokens.Principal), running.ProviderNames(tokens.Agent)); err != nil {
		return nil, fmt.Errorf("restart to change providers: %w", err)
	}
	// The new policy and actions were checked against the new claims, and sessions would go on getting the old ones.
	if !reflect.DeepEqual(claimsByProvider(running), claimsByProvider(loaded)) {
		return nil, errors.New("the claims of a provider have changed; restart to apply them, or put them back")
	}
	next := *running
	next.PolicyFile, next.Policy, next.Actions, next.Catalogue = loaded.PolicyFile, loaded.Policy, loaded.Actions, loaded.Catalogue
	next.Admins, next.Approvals = loaded.Admins, loaded.Approvals
	// The scope of MCP clients names actions, so it changes with them.
	if running.Login.MCPProvider() != nil && loaded.Login.MCPProvider() != nil {
		next.Login = new(*running.Login)
		next.Login.MCP = new(*running.Login.MCP)
		next.Login.MCP.Scope = loaded.Login.MCP.Scope
	}
	if err := s.issuer.SetRules(rulesOf(&next)); err != nil {
		return nil, err
	}
	s.config.Store(&next)
	return changedKeys(&next, loaded), nil
}

func claimsByProvider(cfg *config.Config) map[string][]claim.Spec {
	claims := map[string][]claim.Spec{}
	for _, p := range cfg.Providers {
		if len(p.Claims) > 0 {
			claims[p.Name] = p.Claims
		}
	}
	return claims
}

// checkBackends refuses a new config that changes a running backend's settings, or removes one that still has
// leases.
func (s *Server) checkBackends(running, loaded *config.Config) error {
	for _, old := range running.Backends {
		if i := slices.IndexFunc(loaded.Backends, func(b config.Backend) bool { return b.Name == old.Name }); i >= 0 {
			// The new grants were compiled for the new settings.
			if !reflect.DeepEqual(old, loaded.Backends[i]) {
				return fmt.Errorf("the settings of backend %q have changed; restart to apply them, or put them back", old.Name)
			}
			continue
		}
		ctx, cancel := context.WithTimeout(s.life, 5*time.Second)
		due, err := s.store.Read(ctx).NextDue(old.Name)
		cancel()
		if err != nil {
			return fmt.Errorf("looking for the leases of backend %q: %w", old.Name, err)
		}
		if !due.IsZero() {
			return fmt.Errorf("backend %q is not in the config, but has leases that have not ended; "+
				"put it back until they have", old.Name)
		}
	}
	return nil
}

// changedKeys names the top-level keys that differ, and never a value: store may hold a password.
func changedKeys(a, b *config.Config) (keys []string) {
	for field, value := range reflect.ValueOf(a).Elem().Fields() {
		other := reflect.ValueOf(b).Elem().FieldByIndex(field.Index)
		key := field.Tag.Get("yaml")
		if field.Name == "Backends" {
			key = "backends"
		}
		if key != "" && key != "-" && !reflect.DeepEqual(value.Interface(), other.Interface()) {
			keys = append(keys, key)
		}
	}
	return keys
}
