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
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	// The files are polled, which sees a swapped symlink or a network mount like any
	// other change. A change counts once two looks in a row have found the same.
	lookEvery = time.Second
	// Refused files are tried again, as the cause may lie elsewhere.
	retryReloadEvery = 10 * time.Second
)

var errStillChanging = errors.New("the files changed while they were read; reload again once they are written")

// reloads is what the server knows of its config and policy files.
type reloads struct {
	mu sync.Mutex
	// The files as they are in force, were last tried, and were at the last look.
	running, tried, seen sources
	// refusal is why the last try failed, or "".
	refusal string
	triedAt time.Time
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
	files := readSources(s.config.Load())
	restart, err := s.reload(files)
	s.reportReload(files, restart, err, true)
	return err
}

func (s *Server) watchConfig(context.Context) error {
	if s.opts.Reload == nil {
		return nil
	}
	// With tried left empty, an edit made during start-up is taken up too.
	s.reloads.running = readSources(s.config.Load())
	s.every(lookEvery, "watch the config", func(context.Context) error { s.look(); return nil })
	return nil
}

func (s *Server) look() {
	r := &s.reloads
	r.mu.Lock()
	defer r.mu.Unlock()
	files := readSources(s.config.Load())
	settled := files.equal(r.seen)
	r.seen = files
	if files.equal(r.running) {
		r.running = files // The same text may be in a new file.
	}
	if !settled || files.equal(r.tried) && (r.refusal == "" || time.Since(r.triedAt) < retryReloadEvery) {
		return
	}
	if err := files.checkWhole(r.running); err != nil {
		s.reportReload(files, nil, err, false)
	} else if restart, err := s.reload(files); !errors.Is(err, errStillChanging) {
		s.reportReload(files, restart, err, false)
	}
}

// reportReload logs what is news, and the outcome of any reload that was asked for.
func (s *Server) reportReload(files sources, restart []string, err error, asked bool) {
	r := &s.reloads
	if err != nil {
		if asked || !files.equal(r.tried) || err.Error() != r.refusal {
			s.log.Error("cannot reload, so the running config and policy stay", "error", err)
			s.telemetry.ReloadFailed()
		}
		r.tried, r.triedAt, r.refusal = files, time.Now(), err.Error()
		return
	}
	cfg := s.config.Load()
	if asked || r.refusal != "" || !files.equal(r.running) {
		s.log.Info("reloaded the config and the policy", "actions", len(cfg.Actions))
		s.logPolicyWarnings()
	}
	if len(restart) > 0 {
		s.log.Warn("changed settings keep their running values until a restart", "keys", restart)
	}
	s.telemetry.Reloaded(len(restart) > 0)
	r.running, r.tried, r.refusal = files, files, ""
}

func (s *Server) logPolicyWarnings() {
	for _, warning := range s.config.Load().Policy.Warnings() {
		s.log.Warn("the policy may not do what it says", "warning", warning)
	}
}

// reload returns the keys whose change it could not apply.
func (s *Server) reload(files sources) (restart []string, err error) {
	running := s.config.Load()
	loaded, err := s.opts.Reload()
	if !files.equal(readSources(running)) {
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
	next := *running
	next.PolicyFile, next.Policy, next.Actions, next.Catalogue = loaded.PolicyFile, loaded.Policy, loaded.Actions, loaded.Catalogue
	next.Admins, next.Approvals = loaded.Admins, loaded.Approvals
	if err := s.issuer.SetRules(rulesOf(&next)); err != nil {
		return nil, err
	}
	s.config.Store(&next)
	return changedKeys(&next, loaded), nil
}

// checkBackends refuses what the running backends could not honour.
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
			return fmt.Errorf("backend %q is not in the config, but has leases that have not ended; put it back until they have", old.Name)
		}
	}
	return nil
}

// changedKeys names the top-level keys that differ, and never a value: store may hold a password.
func changedKeys(a, b *config.Config) (keys []string) {
	for field, value := range reflect.ValueOf(a).Elem().Fields() {
		key := field.Tag.Get("yaml")
		if field.Name == "Backends" {
			key = "backends"
		}
		if key != "" && key != "-" && !reflect.DeepEqual(value.Interface(), reflect.ValueOf(b).Elem().FieldByIndex(field.Index).Interface()) {
			keys = append(keys, key)
		}
	}
	return keys
}
