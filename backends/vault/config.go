// Package vault mints database logins from Vault's database secrets engine. It mints a login only after checking
// that it would be allowed to revoke it. It knows PostgreSQL, MySQL and MariaDB; of any other engine it can only
// pass on Vault's word, with a caveat.
//
// A lease is reported as ended only when Vault has run the revocation, never merely because time has passed: a
// connection outlives its password. Whether that ends open connections depends on the Vault role's statements: Setup
// prints ones that do, and Check tests them. Revoke gives a caveat unless it has seen in the database that none is left.
package vault

import (
	"cmp"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

// namePattern is what Vault takes as the name of a role.
var namePattern = lazy.Regexp(`^\w([\w.-]{0,126}\w)?$`)

// Config is the settings of a backend of type vault.
type Config struct {
	Address        string                  `yaml:"address" doc:"Vault's URL."`
	AllowPlainHTTP bool                    `yaml:"allow_plain_http" doc:"Allow an http address off loopback."`
	CAFile         setting.File            `yaml:"ca_file" doc:"Certificates to trust for Vault instead of the system's."`
	Namespace      string                  `yaml:"namespace" doc:"The Vault namespace of every request."`
	TokenFile      setting.File            `yaml:"token_file" doc:"Log in with the token in this file, which may change at any time."`
	AppRole        *vaultclient.AppRole    `yaml:"approle" doc:"Log in with AppRole."`
	Kubernetes     *vaultclient.Kubernetes `yaml:"kubernetes" doc:"Log in with a Kubernetes service account."`
	Mount          string                  `yaml:"mount" doc:"Where the database secrets engine is mounted; database by default."`
	TokenRole      string                  `yaml:"token_role" doc:"Require a token of this role for each lease; by default jit-MOUNT is used if Vault allows it."`
	Engine         string                  `yaml:"engine" doc:"The roles' database: postgres, mysql, mariadb or other; by default it is learned from Vault, or else postgres."`
	RestrictPublic bool                    `yaml:"restrict_public" doc:"For setup only: take temporary tables, advisory locks and large objects from PostgreSQL's PUBLIC."`
	Database       *database               `yaml:"database" doc:"Where the logins work: told to callers, and used to verify revocations."`
}

// Validate checks the settings and fills in their defaults.
func (c *Config) Validate() error {
	client := c.client()
	if err := client.Validate(); err != nil {
		return err
	}
	c.Namespace = client.Namespace
	if err := vaultclient.CleanPath("mount", &c.Mount, "database"); err != nil {
		return err
	}
	if c.TokenRole != "" && !namePattern().MatchString(c.TokenRole) {
		return setting.Errorf("token_role", "%.80q is not a role's name; use letters, digits, '.', '_' and '-'", c.TokenRole)
	}
	e := engine(c.Engine)
	switch {
	case !e.isPostgres() && !e.isMySQL() && e != engineOther:
		return setting.Errorf("engine", "%.80q is not an engine; write postgres, mysql, mariadb or other", e)
	case c.RestrictPublic && !e.isPostgres():
		return setting.Errorf("restrict_public", "is only for PostgreSQL; remove it")
	case c.Database != nil:
		return c.Database.validate(e)
	}
	return nil
}

// NewGrant returns an empty grant.
func (*Config) NewGrant() backends.Grant { return new(roleGrant) }

// loginName matches the names that Vault makes up for logins where it is not told the lease.
var loginName = lazy.Regexp(`\b(jit|v)-[\w-]{20,59}`)

// Traits implements backends.Describer.
func (*Config) Traits() backends.Traits { return backends.Traits{NamePattern: loginName()} }

func (c *Config) client() vaultclient.Config {
	return vaultclient.Config{
		Address: c.Address, AllowPlainHTTP: c.AllowPlainHTTP, CAFile: c.CAFile, Namespace: c.Namespace,
		TokenFile: c.TokenFile, AppRole: c.AppRole, Kubernetes: c.Kubernetes,
	}
}

// The names below are shared by Setup, which makes these things, and Issue, which uses them.

func (c *Config) flatMount() string { return strings.ReplaceAll(c.Mount, "/", "-") }

func (c *Config) tokenRole() string { return cmp.Or(c.TokenRole, "jit-"+c.flatMount()) }

func (c *Config) leasePolicy(role string) string {
	return strings.ToLower("jit-lease-" + c.flatMount() + "-" + role)
}

func (c *Config) credsPath(role string) string { return c.Mount + "/creds/" + role }
