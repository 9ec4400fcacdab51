package config

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Options is what Load needs in addition to the file.
type Options struct {
	// Drivers maps a backend's type to a constructor of a pointer to its settings.
	Drivers map[string]func() backends.Driver
	// Overrides replaces settings by their dotted keys, such as "sessions.idle_timeout". A path
	// is relative to the working folder, a list is separated by commas, and an empty value is ignored.
	Overrides map[string]string
}

// defaults returns the Config that the file is decoded into. Setting them first, and not afterwards, keeps a zero in
// the file from being taken for a key that was left out.
func defaults() *Config {
	return &Config{
		Listen:     "127.0.0.1:8400",
		DataDir:    "data",
		PolicyFile: "policy.cedar",
		LogLevel:   "info",
		Sessions:   sessionsSection{IdleTimeout: 30 * time.Minute, MaxLifetime: 12 * time.Hour, MaxDepth: 3},
		Limits: Limits{SessionsPerAgent: 10_000, LeasesPerAgent: 100_000,
			RequestsPerSecond: 10_000, StoredBytesPerSecond: 8 << 20, ConcurrentRequests: 1024, BackendCalls: 32},
		Audit:     auditSection{CheckpointEvery: time.Minute, Retention: 90 * 24 * time.Hour},
		Telemetry: telemetrySection{TracesRatio: 1},
		Approvals: approvalsSection{Timeout: 10 * time.Minute, MaxPending: 5, MaxPerHour: 60},
		Console:   consoleSection{SignInLifetime: time.Hour},
	}
}

// Load reads and checks the file at path, and the policy that it names. Its error has one line for each problem
// found. It wraps fs.ErrNotExist if there is no such file.
func Load(path string, opts Options) (*Config, error) {
	root, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	if err := applyOverrides(root, opts.Overrides); err != nil {
		return nil, err
	}
	c := defaults()
	if c.Path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	var lists undecodedLists
	root.Decode(c, &lists)
	c.check(root)
	if providers := root.At("providers"); providers.OK() {
		providers.Report(tokens.CheckProviders(c.Providers))
	}
	if _, err := c.ConsoleProvider(); root.OK() {
		root.Report(err)
		root.Report(c.loadLogin())
	}
	c.checkAAuthNames(root.At("aauth"))
	c.loadBackends(lists.Backends, opts.Drivers)
	complete := c.loadActions(lists.Actions)
	claims, claimsComplete := c.claimSpecs(root)
	if claimsComplete {
		c.checkClaimArgs(lists.Actions, claims)
	}
	// The policy is checked only against a complete catalogue and complete claims. Against a part, good rules would be
	// reported as errors.
	var policyErr error
	if complete && claimsComplete && len(c.Actions) > 0 || root.OK() {
		policyErr = c.loadPolicy(root, filepath.Dir(path), claims)
	}
	c.checkAdminsAndApprovers(root)
	if root.OK() {
		root.Report(c.loadLoginMCP())
	}
	if err := errors.Join(root.Err(), policyErr); err != nil {
		return nil, err
	}
	return c, nil
}

func applyOverrides(root yamlfile.Node, overrides map[string]string) error {
	var keys []string
	for _, key := range yamlfile.Keys(&Config{}) {
		keys = append(keys, key.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(overrides)) {
		if !slices.Contains(keys, key) {
			return fmt.Errorf("%.80q cannot be set by a flag or variable; %s", key, setting.Suggest(key, keys))
		}
		// A variable that is filled from a file, as from a Kubernetes Secret, keeps its line end.
		if value := strings.TrimRight(overrides[key], "\r\n"); value != "" {
			root.Override(key, value)
		}
	}
	return nil
}

// loadPolicy reads and compiles the policy. dir is the config file's folder as the user wrote it, so that errors
// show the policy's path in the same form.
func (c *Config) loadPolicy(root yamlfile.Node, dir string, claims []claim.Spec) error {
	if !root.At("policy").OK() {
		return nil
	}
	text, err := c.PolicyFile.Read()
	if err != nil {
		root.At("policy").Errorf("%v; name a Cedar file, which may be empty to deny everything", err)
		return nil
	}
	name := string(c.PolicyFile)
	if inside, err := filepath.Rel(filepath.Dir(c.Path), name); err == nil && filepath.IsLocal(inside) {
		name = filepath.Join(dir, inside)
	}
	c.Policy, err = policy.Load(name, text, c.Catalogue, claimTypes(claims)...)
	if err != nil || !root.At("providers").OK() {
		return err
	}
	return c.Policy.CheckProviders(c.ProviderNames(tokens.Principal), c.ProviderNames(tokens.Agent))
}
