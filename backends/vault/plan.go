package vault

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
)

const (
	// maxIdentifier is the length at which PostgreSQL truncates a name, which could give two groups the same one.
	maxIdentifier = 63
	// maxMySQLName is the longest name of an account or a role in MySQL.
	maxMySQLName = 32
	// maxMySQLMount leaves room in such a name for a role.
	maxMySQLMount = 16
)

// mysqlTLS has the Vault plugin's word for each sslmode. It cannot check a certificate without its name.
var mysqlTLS = map[string]string{
	"disable": "false", "allow": "preferred", "prefer": "preferred", "require": "skip-verify", "verify-ca": "true",
	"verify-full": "true",
}

// plan is what the templates print.
type plan struct {
	*Config
	// MySQL is true for MariaDB too. With neither Postgres nor MySQL, the operator makes the roles.
	Postgres, MySQL, MariaDB bool
	// Account is Vault's own login in the database, and in MySQL also the schema of its procedures.
	Account, Location, IssuerPolicy, LeaseTokenRole string
	// GroupPrefix starts the name of each group that Setup makes, and PolicyPrefix that of each lease's policy.
	GroupPrefix, PolicyPrefix string
	// RequireTLS makes MySQL refuse a login without TLS, which MariaDB's client would otherwise fall back to.
	RequireTLS bool
	// Roles are the catalogue's, and Guard is guardRole.
	Roles      []*plannedRole
	Guard      *plannedRole
	LongestTTL time.Duration
}

type plannedRole struct {
	Name, Group, Policy string
	// Existing is true if the operator manages the group, so setup does not create it.
	Existing                      bool
	Tables, Privileges            []string
	TTL, MaxTTL, StatementTimeout time.Duration
}

func (c *Config) plan(actions []backends.Action) (plan, error) {
	if err := c.Validate(); err != nil {
		return plan{}, err
	}
	e := engine(c.Engine)
	p := plan{
		Config: c, Postgres: e.isPostgres(), MySQL: e.isMySQL(), MariaDB: e == engineMariaDB,
		Account: "vault_jit_" + c.flatMount(), IssuerPolicy: "jit-issuer-" + c.flatMount(), LeaseTokenRole: c.tokenRole(),
		// Roles belong to the whole server, so the name includes the mount. Its colons prevent collisions: no mount,
		// Vault role or account of a postgres backend can hold one.
		GroupPrefix: "jit:" + c.Mount + ":", PolicyPrefix: c.leasePolicy(""),
	}
	if p.MySQL && len(c.Mount) > maxMySQLMount {
		return p, fmt.Errorf("mount %s leaves no room in MySQL's names of %d characters; use one of up to %d",
			c.Mount, maxMySQLName, maxMySQLMount)
	}
	// The guard's login outlasts an outage of Vault as long as the longest lease. Its maximum TTL is the mount's.
	p.Guard = &plannedRole{Name: guardRole, Group: p.group(guardRole), TTL: 2 * time.Hour}
	if p.Postgres && len(p.Guard.Group) > maxIdentifier {
		return p, fmt.Errorf("group %s is longer than PostgreSQL's %d bytes; shorten the mount",
			p.Guard.Group, maxIdentifier)
	}
	if d := c.Database; d != nil && p.MySQL {
		p.Location = "tcp(" + d.address(e) + ")/?tls=" + mysqlTLS[d.SSLMode]
		p.RequireTLS = d.ToolAddress == "" && (d.SSLMode == "require" || strings.HasPrefix(d.SSLMode, "verify-"))
	} else if d != nil && p.Postgres {
		p.Location = d.location()
	}
	byPolicy := map[string]*plannedRole{}
	for _, action := range actions {
		for _, r := range rolesOf(action) {
			policy := c.leasePolicy(r.name)
			if byPolicy[policy] == nil {
				byPolicy[policy] = &plannedRole{Name: r.name, Group: p.group(r.name), Policy: policy, TTL: action.TTL}
			}
			if err := cmp.Or(byPolicy[policy].add(action, r, p.group(r.name)), p.checkRole(byPolicy[policy])); err != nil {
				return p, fmt.Errorf("action %s: %w", action.Name, err)
			}
			p.LongestTTL = max(p.LongestTTL, byPolicy[policy].MaxTTL)
		}
	}
	for _, policy := range slices.Sorted(maps.Keys(byPolicy)) {
		p.Roles = append(p.Roles, byPolicy[policy])
	}
	return p, nil
}

// group returns the name of the group that Setup creates for a role. One too long for MySQL ends in a digest.
func (p plan) group(role string) string {
	name := p.GroupPrefix + role
	if !p.MySQL || len(name) <= maxMySQLName {
		return name
	}
	digest := sha256.Sum256([]byte(role))
	end := fmt.Sprintf("~%x", digest[:4])
	return name[:maxMySQLName-len(end)] + end
}

// checkRole returns an error if Setup cannot make the role in this engine.
func (p plan) checkRole(r *plannedRole) error {
	switch {
	case p.Postgres && len(r.Group) > maxIdentifier:
		return fmt.Errorf("group %s is longer than PostgreSQL's %d bytes; shorten the role, mount or group",
			r.Group, maxIdentifier)
	case p.MySQL && slices.Contains(r.Privileges, "TRUNCATE"):
		return fmt.Errorf("role %s could truncate only with the right to drop the table; "+
			"grant delete instead, or name a group", r.Name)
	case !p.Postgres && !p.MySQL && (r.Existing || len(r.Tables) > 0 || r.StatementTimeout != 0):
		return fmt.Errorf("setup cannot make role %s in this engine; make it yourself, and leave only role in the grant",
			r.Name)
	}
	return nil
}

// AllRoles returns the catalogue's roles, and the guard's if the engine has one.
func (p plan) AllRoles() []*plannedRole {
	if !p.Postgres && !p.MySQL {
		return p.Roles
	}
	return append(slices.Clone(p.Roles), p.Guard)
}

// HasTimeouts reports whether any role has a statement timeout.
func (p plan) HasTimeouts() bool {
	return slices.ContainsFunc(p.Roles, func(r *plannedRole) bool { return r.StatementTimeout != 0 })
}

// add records that one more action uses the role. It refuses an action that wants different rights, because merging
// them would widen both actions.
func (p *plannedRole) add(action backends.Action, r role, ownGroup string) error {
	if r.name != p.Name {
		return fmt.Errorf("roles %s and %s differ only in case, which Vault's policy names ignore; rename one",
			p.Name, r.name)
	}
	if r.group != "" || len(r.tables) > 0 {
		group := cmp.Or(r.group, ownGroup)
		same := group == p.Group && slices.Equal(r.tables, p.Tables) && slices.Equal(r.privileges, p.Privileges)
		if (p.Existing || len(p.Tables) > 0) && !same {
			return fmt.Errorf("role %s has other rights elsewhere in the catalogue; use one role for each set of rights",
				r.name)
		}
		p.Group, p.Existing, p.Tables, p.Privileges = group, r.group != "", r.tables, r.privileges
	}
	p.StatementTimeout = cmp.Or(p.StatementTimeout, r.statementTimeout)
	if r.statementTimeout != 0 && r.statementTimeout != p.StatementTimeout {
		return fmt.Errorf("role %s has another statement_timeout elsewhere in the catalogue; use one role for each", r.name)
	}
	p.TTL, p.MaxTTL = min(p.TTL, action.TTL), max(p.MaxTTL, action.MaxTTL+ttlMargin)
	return nil
}

// Schemas returns the schemas that the role's tables name.
func (p *plannedRole) Schemas() []string {
	var schemas []string
	for _, table := range p.Tables {
		if schema, _, qualified := strings.Cut(table, "."); qualified {
			schemas = append(schemas, schema)
		}
	}
	return slices.Compact(schemas)
}

// Has reports whether the role is to have the privilege on its tables.
func (p *plannedRole) Has(privilege string) bool { return slices.Contains(p.Privileges, privilege) }
