package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
	"github.com/jitissuer/jit-issuer/secret"
)

// ttlMargin is added to the TTL of a lease's token and to a role's maximum TTL, so that neither ends the lease early.
const ttlMargin = time.Minute

func (b *backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	var grant rendered
	err := json.Unmarshal(req.Grant, &grant)
	if err != nil || !namePattern().MatchString(grant.Role) || grant.Role == guardRole {
		return backends.Credential{}, errors.New("the grant names no Vault role")
	}
	if err := b.mayRevoke(ctx, grant.Role); err != nil {
		return backends.Credential{}, err
	}
	e, err := b.engineOf(ctx, grant.Role)
	if err != nil {
		return backends.Credential{}, err
	}
	if b.guard != nil && e.isPostgres() && b.guard.killer.Load() == nil {
		_ = b.ensureGuard(ctx, e) // It must have its locks before a login can take them all. Check warns if it cannot.
	}
	login, err := b.mint(ctx, req, grant.Role)
	if err != nil {
		return backends.Credential{}, err
	}
	username, _ := login.Data["username"].(string)
	password, _ := login.Data["password"].(string)
	if login.LeaseID == "" {
		return backends.Credential{}, fmt.Errorf("%s gave no lease, so nothing could be revoked; "+
			"set mount to a database engine", b.config.credsPath(grant.Role))
	}
	h := handle{Lease: login.LeaseID}
	if !e.isPostgres() {
		h.Engine = e
	}
	if username == "" || password == "" {
		err := fmt.Errorf("role %s gave no password; set its credential_type to password", grant.Role)
		return backends.Credential{}, b.abandon(ctx, req, h, err)
	}
	validUntil, err := b.setLeaseTTL(ctx, login, req.ExpiresAt)
	if err != nil {
		return backends.Credential{}, b.abandon(ctx, req, h, err)
	}
	switch {
	case b.guard != nil && e.isPostgres():
		h.Username, h.Password, h.OID = username, password, b.oidOf(ctx, grant.Role, username, secret.New(password))
	case b.guard != nil && e.isMySQL():
		h.Username, h.Password = username, password
		h.Found, _, _ = b.mysqlAccountExists(ctx, username) // Failing that, the receipt has a caveat.
	}
	return backends.Credential{
		Fields:     map[string]secret.Value{"username": secret.New(username), "password": secret.New(password)},
		Connection: b.config.Database.connection(e),
		Name:       username,
		Handle:     h.encode(),
		ValidUntil: validUntil,
	}, nil
}

// mint reads one login from Vault. If there is a token role, it first creates a Vault token for this lease alone and
// records its accessor, so that the login can be revoked even if Vault's reply is lost.
func (b *backend) mint(ctx context.Context, req backends.Request, role string) (vaultclient.Reply, error) {
	if b.isCached(&b.noTokenRole, role) {
		login, err := b.vault.Do(ctx, http.MethodGet, b.config.credsPath(role), nil)
		if !vaultclient.Denied(err) {
			return login, explainMint(err, role)
		}
		b.noTokenRole.Delete(role) // The policy may have moved to a token role.
	}
	start := b.now()
	made, err := b.vault.Do(ctx, http.MethodPost, "auth/token/create/"+b.config.tokenRole(), map[string]any{
		"policies":     []string{b.config.leasePolicy(role)},
		"ttl":          (max(req.ExpiresAt.Sub(start), 0) + ttlMargin).Round(time.Second).String(),
		"display_name": "lease-" + req.Lease,
		"meta": map[string]string{
			"lease": req.Lease, "session": req.Session, "turn": strconv.Itoa(req.Turn),
			"principal": req.Principal, "agents": strings.Join(req.Agents, " "), "action": req.Call.Type,
		},
	})
	missing := vaultclient.Denied(err) || vaultclient.Status(err) == http.StatusBadRequest
	switch {
	case missing && b.config.TokenRole == "":
		login, err := b.vault.Do(ctx, http.MethodGet, b.config.credsPath(role), nil)
		if err == nil {
			b.noTokenRole.Store(role, b.now().Add(cacheTTL))
		}
		return login, explainMint(err, role)
	case missing, err == nil && made.Auth == nil:
		return made, fmt.Errorf("token role %s gave no token with policy %s; "+
			"apply `issuer setup vault`, or remove token_role", b.config.tokenRole(), b.config.leasePolicy(role))
	case err != nil:
		return made, err
	}
	if err := req.Record(ctx, handle{Accessor: made.Auth.Accessor}.encode()); err != nil {
		return vaultclient.Reply{}, err
	}
	login, err := b.vault.DoAs(ctx, secret.New(made.Auth.ClientToken), http.MethodGet, b.config.credsPath(role), nil)
	login.TokenExpires = start.Add(seconds(made.Auth.LeaseDuration))
	if !made.Auth.Orphan { // A child token expires with its parent, which is our own token.
		login.TokenExpires = earlier(login.TokenExpires, made.TokenExpires)
	}
	return login, explainMint(err, role)
}

// setLeaseTTL renews a new Vault lease so that it ends at expiresAt, as far as Vault and the token that owns the
// lease allow. It returns when Vault will end the lease.
func (b *backend) setLeaseTTL(ctx context.Context, login vaultclient.Reply, expiresAt time.Time) (time.Time, error) {
	now := b.now()
	ttl := max(expiresAt.Sub(now)+time.Second-1, time.Second).Truncate(time.Second)
	if !login.TokenExpires.IsZero() {
		ttl = min(ttl, login.TokenExpires.Sub(now).Truncate(time.Second))
	}
	if ttl < time.Second {
		return now, errors.New("the Vault token is about to expire, and would take the login with it; " +
			"give the issuer a renewable token")
	}
	ends := now.Add(seconds(login.LeaseDuration))
	if seconds(login.LeaseDuration) != ttl && login.Renewable {
		renewed, err := b.renewLease(ctx, login.LeaseID, ttl)
		if err == nil {
			ends = b.now().Add(seconds(renewed.LeaseDuration))
		} else if !vaultclient.Denied(err) {
			return now, fmt.Errorf("setting the lease's TTL: %w", explainDatabase(err))
		}
	}
	return earlier(ends, login.TokenExpires), nil
}

// renewLease asks that a Vault lease end after ttl, or after its role's default if that is 0.
func (b *backend) renewLease(ctx context.Context, id string, ttl time.Duration) (vaultclient.Reply, error) {
	body := map[string]any{"increment": int(ttl.Seconds())}
	renewed, err := b.vault.Do(ctx, http.MethodPut, "sys/leases/renew/"+id, body)
	if vaultclient.Denied(err) { // Vault's default policy allows only this other form.
		body["lease_id"] = id
		return b.vault.Do(ctx, http.MethodPut, "sys/leases/renew", body)
	}
	return renewed, err
}

// abandon arranges the revocation of a login that will not be delivered, and returns cause. It records the handle
// for the issuer to revoke, or revokes the login itself if that fails.
func (b *backend) abandon(ctx context.Context, req backends.Request, h handle, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	h.Undelivered = true
	if req.Record(ctx, h.encode()) != nil {
		_ = b.revokeLease(ctx, h.Lease) // Failing that, nobody holds it and it lapses.
	}
	return cause
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// earlier returns the earlier of t and limit. A zero limit means that there is none.
func earlier(t, limit time.Time) time.Time {
	if !limit.IsZero() && limit.Before(t) {
		return limit
	}
	return t
}
