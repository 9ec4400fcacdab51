// Package check finds what would stop a configuration from working. It writes
// neither to the store nor to the keys, so it is safe beside a running issuer and
// before the first start.
package check

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/server/aauth"
	"github.com/jitissuer/jit-issuer/internal/server/webhook"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Level says how much a result matters.
type Level string

// The levels. Only Fatal means that something would not work.
const (
	OK      Level = "ok"
	Skipped Level = "skipped"
	Warning Level = "warning"
	Fatal   Level = "fatal"
)

// Result is the outcome of one check.
type Result struct {
	Level Level `json:"level"`
	// Part is what was checked, such as "policy" or "backend db".
	Part    string `json:"part"`
	Message string `json:"message"`
}

const (
	networkTimeout = 15 * time.Second
	// renewalNotice is how long before a certificate's expiry the check starts to warn.
	renewalNotice = 7 * 24 * time.Hour
)

// findings gathers the results about one part.
type findings struct {
	part    string
	results []Result
}

func (f *findings) add(level Level, format string, args ...any) {
	f.results = append(f.results, Result{Level: level, Part: f.part, Message: fmt.Sprintf(format, args...)})
}

// addOutcome adds err as a fatal result, or the message as a good one if err is nil.
func (f *findings) addOutcome(err error, format string, args ...any) {
	if err != nil {
		f.add(Fatal, "%v", err)
	} else {
		f.add(OK, format, args...)
	}
}

// checker holds the arguments of Run. Each of its methods checks one part of the config.
type checker struct {
	cfg     *config.Config
	offline bool
}

// Run checks a config that has loaded. Offline, it uses no network and opens no backend.
func Run(ctx context.Context, cfg *config.Config, offline bool) []Result {
	c := checker{cfg, offline}
	var parts []*findings
	var running sync.WaitGroup
	// Parts run together, so that one that hangs costs its timeout only once.
	start := func(part string, check func(*findings)) {
		f := &findings{part: part}
		parts = append(parts, f)
		running.Go(func() { check(f) })
	}
	start("config", func(f *findings) { f.add(OK, "%s is sound", cfg.Path) })
	start("policy", c.policy)
	start("tool map", c.toolMap)
	start("tls", c.certificate)
	start("keys", c.keys)
	start("secrets", c.secrets)
	start("store", func(f *findings) { c.store(ctx, f) })
	for _, provider := range cfg.Providers {
		start("provider "+provider.Name, func(f *findings) { c.provider(ctx, f, provider) })
	}
	for _, role := range []tokens.Role{tokens.Agent, tokens.Principal} {
		for _, s := range cfg.AAuth.Servers(role) {
			start("aauth "+s.Name, func(f *findings) { c.aauthServer(ctx, f, s, role) })
		}
	}
	for _, backend := range cfg.Backends {
		start("backend "+backend.Name, func(f *findings) { c.backend(ctx, f, backend) })
	}
	running.Wait()
	var results []Result
	for _, f := range parts {
		results = append(results, f.results...)
	}
	return results
}

// Failed reports whether any result is fatal.
func Failed(results []Result) bool {
	return slices.ContainsFunc(results, func(r Result) bool { return r.Level == Fatal })
}

func (c checker) policy(f *findings) {
	f.add(OK, "%s fits the catalogue", c.cfg.PolicyFile)
	for _, warning := range c.cfg.Policy.Warnings() {
		f.add(Warning, "%s", warning)
	}
}

func (c checker) certificate(f *findings) {
	if c.cfg.TLS.CertFile == "" {
		return
	}
	pair, err := server.ReadCertificate(c.cfg)
	if err != nil {
		f.add(Fatal, "%v", err)
		return
	}
	checkCertificate(f, pair.Leaf, c.cfg.URL, time.Now())
}

func checkCertificate(f *findings, leaf *x509.Certificate, public string, now time.Time) {
	switch expiry := timestamp(leaf.NotAfter); {
	case now.Before(leaf.NotBefore):
		f.add(Fatal, "the certificate is not valid until %s; check this host's clock", timestamp(leaf.NotBefore))
	case now.After(leaf.NotAfter):
		f.add(Fatal, "the certificate expired at %s; renew it", expiry)
	case now.Add(renewalNotice).After(leaf.NotAfter):
		f.add(Warning, "the certificate expires at %s; see that it is renewed", expiry)
	default:
		f.add(OK, "the certificate fits its key, and is valid until %s", expiry)
	}
	if address, err := url.Parse(public); err == nil && leaf.VerifyHostname(address.Hostname()) != nil {
		f.add(Warning, "the certificate does not name %s, so clients refuse it unless a proxy shows them another",
			address.Hostname())
	}
}

func (c checker) keys(f *findings) {
	dir := server.KeysDir(c.cfg)
	switch keys, err := tokens.OpenKeyring(dir, time.Now); {
	case errors.Is(err, tokens.ErrNoKeys):
		f.add(Skipped, "%s has none; a new store's first start makes them", dir)
	case err != nil:
		f.add(Fatal, "%v", err)
	default:
		f.add(OK, "%s is in use", keys.ActiveID())
	}
}

// secrets reads the secret files that belong to no backend or provider.
func (c checker) secrets(f *findings) {
	try := func(key string, read func() error) {
		if c.offline {
			f.add(Skipped, "%s was not read: offline", key)
		} else {
			f.addOutcome(read(), "%s can be read", key)
		}
	}
	tryFile := func(key string, file setting.File) {
		if file == "" {
			return
		}
		try(key, func() error {
			if _, err := file.Secret(); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			return nil
		})
	}
	tryFile("telemetry.metrics_token_file", c.cfg.Telemetry.MetricsTokenFile)
	tryFile("console.client_secret_file", c.cfg.Console.ClientSecretFile)
	_, webSecret := c.cfg.Login.WebClient()
	tryFile("login.web.client_secret_file", webSecret)
	if hook := c.cfg.Approvals.Webhook; hook != (config.Webhook{}) {
		try("approvals.webhook", func() error {
			_, err := webhook.New(hook)
			return err
		})
	}
}

// store only connects to the database. Opening it as a store would migrate it, perhaps under a running issuer.
func (c checker) store(ctx context.Context, f *findings) {
	if c.cfg.Store == "" {
		return
	}
	if c.offline {
		f.add(Skipped, "not connected to: offline")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, networkTimeout)
	defer cancel()
	pool, err := pgxpool.New(ctx, c.cfg.Store)
	if err != nil { // The error may quote the URL.
		f.add(Fatal, "the URL has a parameter that PostgreSQL's client does not take, or names a file that cannot be read")
		return
	}
	defer pool.Close()
	f.addOutcome(pool.Ping(ctx), "PostgreSQL takes the login")
}

func (c checker) provider(ctx context.Context, f *findings, provider tokens.ProviderConfig) {
	if admitsEntraApplications(provider) {
		f.add(Warning, entraWarning)
	}
	if c.offline && provider.TokenReview != nil {
		f.add(Skipped, "its token_review was not tried: offline")
		provider.TokenReview = nil
	}
	providers, err := tokens.NewProviders([]tokens.ProviderConfig{provider}, time.Now)
	if err == nil && c.offline && provider.JWKSFile == "" {
		f.add(Skipped, "its keys were not fetched: offline")
		return
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, networkTimeout)
		defer cancel()
		err = providers.Check(ctx)[provider.Name]
	}
	f.addOutcome(err, "has keys to verify %ss with", provider.For)
}

func (c checker) aauthServer(ctx context.Context, f *findings, s config.AAuthServer, role tokens.Role) {
	keys, err := aauth.Keys(s, role, time.Now)
	if err == nil && c.offline {
		f.add(Skipped, "its keys were not fetched: offline")
		return
	}
	if err == nil {
		err = keys.Check(ctx)
	}
	f.addOutcome(err, "has keys to verify %ss with", role)
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
