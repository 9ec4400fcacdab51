// Package policytool tries a policy before it ships: on cases from a file, on one
// request, and on the audit log. It opens no backend and reads no secret.
package policytool

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// The verdicts, as the audit log writes them.
const (
	allow    = "allow"
	approval = "approval"
	deny     = "deny"
)

// dryRunIssuer is a real issuer with the config's catalogue and policy, on a temporary store. Its clock moves only when
// it is set, its credentials are fake, and no limit on load applies.
type dryRunIssuer struct {
	*issuer.Issuer
	store *fixedClockStore
	dir   string
	// issued is the record of the latest lease.
	issued audit.Record
}

func openDryRunIssuer(ctx context.Context, cfg *config.Config) (*dryRunIssuer, error) {
	dir, err := os.MkdirTemp("", "issuer-policy-")
	if err != nil {
		return nil, err
	}
	sql, err := server.OpenStore(ctx, &config.Config{DataDir: setting.File(dir)})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s := &dryRunIssuer{store: &fixedClockStore{Store: sql}, dir: dir}
	rules := &issuer.Rules{
		Catalogue: cfg.Catalogue, Grants: map[string]backends.Grant{}, Policy: cfg.Policy,
		Approvals: issuer.ApprovalRules{Timeout: cfg.Approvals.Timeout, MaxPending: math.MaxInt, MaxPerHour: math.MaxInt},
	}
	opts := issuer.Options{
		Store: s.store, Sealer: noSeal{}, Backends: map[string]backends.Backend{}, Log: slog.New(slog.DiscardHandler),
		Observe:     s.observe,
		IdleTimeout: cfg.Sessions.IdleTimeout, MaxLifetime: cfg.Sessions.MaxLifetime, MaxDepth: cfg.Sessions.MaxDepth,
		SessionsPerAgent: math.MaxInt, LeasesPerAgent: math.MaxInt, BackendCalls: 1,
	}
	for _, action := range cfg.Actions {
		rules.Grants[action.Name], opts.Backends[action.Backend] = action.Grant, noBackend{}
	}
	if s.Issuer, err = issuer.Start(ctx, opts, rules); err != nil {
		return nil, errors.Join(err, sql.Close(), os.RemoveAll(dir))
	}
	return s, nil
}

func (s *dryRunIssuer) close() error {
	s.Close()
	return errors.Join(s.store.Close(), os.RemoveAll(s.dir))
}

// observe needs no lock: a lease is issued on the goroutine that asks for it.
func (s *dryRunIssuer) observe(r audit.Record) {
	if r.Event == audit.LeaseIssued {
		s.issued = r
	}
}

// Who names the principal and the agent of a session.
type Who struct {
	Principal string         `yaml:"principal"`
	Groups    []string       `yaml:"groups"`
	Claims    map[string]any `yaml:"claims"`
	Agent     string         `yaml:"agent"`
}

// check refuses a name or a claim that no provider could vouch for, since a denial of it would prove nothing. It makes
// the claims canonical.
func (w *Who) check(cfg *config.Config) error {
	faults := []error{
		checkName(cfg, tokens.Principal, "principal", w.Principal), checkName(cfg, tokens.Agent, "agent", w.Agent),
	}
	for _, group := range w.Groups {
		faults = append(faults, checkName(cfg, tokens.Principal, "groups", group))
	}
	provider, _, _ := strings.Cut(w.Principal, ":")
	var specs []claim.Spec
	if i := slices.IndexFunc(cfg.Providers, func(p tokens.ProviderConfig) bool { return p.Name == provider }); i >= 0 {
		specs = cfg.Providers[i].Claims
	}
	var err error
	if w.Claims, err = claim.ReadWritten(provider, specs, w.Claims); err != nil && faults[0] == nil {
		faults = append(faults, setting.Errorf("claims", "%v", err))
	}
	return errors.Join(faults...)
}

func checkName(cfg *config.Config, role tokens.Role, key, name string) error {
	known := cfg.ProviderNames(role)
	switch provider, subject, _ := strings.Cut(name, ":"); {
	case name == "":
		return setting.Errorf(key, "is missing; write provider:name")
	case subject == "":
		return setting.Errorf(key, "%.80q lacks a provider or a name; write provider:name", name)
	case !slices.Contains(known, provider):
		return setting.Errorf(key, "%.80q is not a provider for: %s; %s", provider, role, setting.Suggest(provider, known))
	}
	return nil
}

func checkTime(t time.Time) error {
	if t.Year() < 2000 || t.Year() > 2099 {
		return setting.Errorf("time", "%s is out of range; write a time from 2000 to 2099", t.Format(time.RFC3339))
	}
	return nil
}

// callerWith presents a token with a proof of possession, as a real harness does. The issuer returns the same lease for
// a repeated call only to such a caller.
func callerWith(token binding.Token) issuer.Caller {
	return issuer.Caller{Token: token, Proof: newProof()}
}

func newProof() binding.Proof { return binding.Proof{Key: "trial", ID: [16]byte([]byte(rand.Text()))} }

// open starts a session, or a child of the turn parent if that is not nil.
func (s *dryRunIssuer) open(
	ctx context.Context, parent *binding.Token, who Who, scope binding.Limits, seen []string,
) (binding.Token, error) {
	req := issuer.SessionRequest{
		Principal: binding.Identity{Name: who.Principal, Groups: who.Groups, Claims: who.Claims},
		Agent:     binding.Identity{Name: who.Agent},
		Task:      "trying the policy", Scope: scope, Seen: seen, Proof: newProof(),
	}
	if parent != nil {
		req.Parent = new(callerWith(*parent))
	}
	return s.OpenSession(ctx, req)
}

func (s *dryRunIssuer) nextTurn(ctx context.Context, session binding.Token, req issuer.TurnRequest) (binding.Token, error) {
	return s.OpenTurn(ctx, callerWith(session), session.Session, req)
}

// Outcome is the issuer's answer to one call.
type Outcome struct {
	// Verdict is allow, approval or deny.
	Verdict string `json:"verdict"`
	// Reason and Message are what the agent is told of a denial.
	Reason  string   `json:"reason,omitempty"`
	Message string   `json:"message,omitempty"`
	Rules   []string `json:"rules,omitempty"`
	TTL     string   `json:"ttl,omitempty"`

	ttl      time.Duration
	grant    json.RawMessage
	token    secret.Value
	approval string
}

func (o Outcome) String() string {
	text := o.Verdict
	if o.Reason != "" {
		text += " (" + o.Reason + ")"
	}
	if o.TTL != "" {
		text += " for " + o.TTL
	}
	if len(o.Rules) > 0 {
		text += ", by rule " + strings.Join(o.Rules, " and ")
	}
	if o.Message != "" {
		text += ": " + o.Message
	}
	return text
}

// ask requests a lease, and returns the issuer's answer. A refusal is an Outcome, not an error.
func (s *dryRunIssuer) ask(ctx context.Context, turn binding.Token, ask issuer.Ask) (o Outcome, err error) {
	issued, err := s.Exchange(ctx, callerWith(turn), ask)
	switch refused := refusal.Of(err); {
	case err == nil:
		ttl := issued.Lease.ExpiresAt.Sub(s.store.Now())
		o = Outcome{Verdict: allow, Rules: s.issued.Rules, ttl: ttl, grant: s.issued.Grant, token: issued.AccessToken}
	case refused == nil:
		return o, fmt.Errorf("the temporary store failed: %w", err)
	case refused.Reason != refusal.ApprovalPending:
		return Outcome{Verdict: deny, Reason: string(refused.Reason), Message: refused.Message, Rules: refused.Rules}, nil
	default:
		a, err := s.store.Read(ctx).Approval(refused.Approval)
		if err != nil {
			return o, err
		}
		o = Outcome{
			Verdict: approval, Rules: a.Rules, ttl: time.Duration(a.TTLSeconds * float64(time.Second)),
			grant: a.Grant, approval: a.ID,
		}
	}
	o.TTL = o.ttl.String()
	return o, nil
}

// fixedClockStore is a store whose clock, and so the issuer's, moves only when it is set.
type fixedClockStore struct {
	store.Store
	millis atomic.Int64
}

func (s *fixedClockStore) Now() time.Time  { return time.UnixMilli(s.millis.Load()).UTC() }
func (s *fixedClockStore) set(t time.Time) { s.millis.Store(t.UnixMilli()) }

// noBackend mints fake credentials. It is a backends.Local, so a lease ends the moment it is released or expires.
type noBackend struct{}

func (noBackend) Local()       {}
func (noBackend) Close() error { return nil }

func (noBackend) Issue(_ context.Context, req backends.Request) (backends.Credential, error) {
	return backends.Credential{
		Fields: map[string]secret.Value{"token": secret.New(req.Lease)}, ValidUntil: req.ExpiresAt,
	}, nil
}

func (noBackend) Revoke(context.Context, backends.Revocation) (backends.How, error) {
	return backends.Accepted, nil
}

// noSeal is a sealer that does not encrypt, since no credential is real.
type noSeal struct{}

func (noSeal) Seal(plain []byte, _ string) ([]byte, string)   { return plain, "none" }
func (noSeal) Unseal(sealed []byte, _ string) ([]byte, error) { return sealed, nil }
