// Package postgres mints a PostgreSQL login for each lease, with just the tables, columns, privileges and rows of
// its grant. It needs no superuser. A lease is reported as ended only when its login is disabled and its connections
// are closed, never merely because time has passed: a connection outlives its password.
//
// Each privilege on each object (a right) is granted to one shared group role, and a login is a member of the groups
// that it needs, so no access list grows with the number of logins. A login's row limits are kept in a table that it
// cannot reach. The row-level security policies that Setup installs look them up by session_user.
package postgres

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/libpq"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

var (
	// accountPattern leaves room for the suffixes of the names made from it, and
	// admits nothing that has a meaning inside quotes or in a regular expression.
	accountPattern = lazy.Regexp(`^[a-z][a-z0-9_]{0,31}$`)
	hostPattern    = regexp.MustCompile(`^[\w:][\w.:-]*$`)
	sslModes       = []string{"disable", "require", "verify-ca", "verify-full"}
)

// Config is the settings of a backend of type postgres.
type Config struct {
	URL              string       `yaml:"url" doc:"postgres://ACCOUNT@HOST:PORT/DATABASE, with no password; ?sslmode= is verify-full by default, or disable on loopback."`
	PasswordFile     setting.File `yaml:"password_file" doc:"The account's password, read again for each new connection."`
	CAFile           setting.File `yaml:"ca_file" doc:"Certificates that the issuer trusts for the server instead of the system's."`
	ToolAddress      string       `yaml:"tool_address" doc:"The HOST:PORT that tools are given, such as a pooler's; that of url by default."`
	MaxConnections   int32        `yaml:"max_connections" doc:"Connections from one replica of the issuer, beside the two that it keeps for ending logins; 8 by default."`
	LeaseConnections int          `yaml:"lease_connections" doc:"The most that the connection limits of all live logins may add up to; no limit by default."`
	RestrictPublic   bool         `yaml:"restrict_public" doc:"Have setup take temporary tables, advisory locks and large objects from PUBLIC, and give them to the existing roles."`
	SCRAMIterations  int          `yaml:"scram_iterations" doc:"Rounds of hashing for a login's random password; 4096 by default, which every driver takes."`
	PlainPasswords   bool         `yaml:"plain_passwords" doc:"Send the server each login's password instead of its hash, for a service that takes nothing else."`

	account                       account
	host, port, database, sslMode string
	toolHost, toolPort            string
}

// Validate checks the settings and fills in their defaults.
func (c *Config) Validate() error {
	if err := c.parseURL(); err != nil {
		return setting.Errorf("url", "%v", err)
	}
	c.MaxConnections, c.SCRAMIterations = cmp.Or(c.MaxConnections, 8), cmp.Or(c.SCRAMIterations, 4096)
	var addressErr error
	c.toolHost, c.toolPort, addressErr = net.SplitHostPort(cmp.Or(c.ToolAddress, c.address()))
	switch {
	case addressErr != nil || !isAddress(c.toolHost, c.toolPort):
		return setting.Errorf("tool_address", "is not an address; write HOST:PORT, with no scheme, user or database")
	case !setting.IsLoopback(c.toolHost) && c.sslMode == "disable" && !strings.Contains(c.URL, "sslmode="):
		return setting.Errorf("tool_address",
			"is off loopback, and tools get the sslmode of url, which is disable by default there; add ?sslmode=MODE to url")
	case c.LeaseConnections < 0:
		return setting.Errorf("lease_connections", "%d is out of range; write a number of connections, or leave it out",
			c.LeaseConnections)
	case c.PasswordFile == "":
		return setting.Errorf("password_file", "is missing; name a file that holds the password of %s", c.account)
	case c.CAFile != "" && !strings.HasPrefix(c.sslMode, "verify-"):
		return setting.Errorf("ca_file", "has no effect with sslmode %s; add ?sslmode=verify-full to url", c.sslMode)
	case c.MaxConnections < 1 || c.MaxConnections > 256:
		return setting.Errorf("max_connections", "%d is out of range; write 1 to 256", c.MaxConnections)
	case c.SCRAMIterations < 1 || c.SCRAMIterations > 100_000:
		return setting.Errorf("scram_iterations", "%d is out of range; write 1 to 100000", c.SCRAMIterations)
	}
	return nil
}

// parseURL never quotes the URL, which may hold a password by mistake.
func (c *Config) parseURL() error {
	const form = "write postgres://ACCOUNT@HOST:PORT/DATABASE"
	u, err := url.Parse(c.URL)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" || u.Fragment != "" {
		return fmt.Errorf("is not a PostgreSQL URL; %s", form)
	}
	c.account, c.database = account(u.User.Username()), strings.TrimPrefix(u.Path, "/")
	c.host, c.port = u.Hostname(), cmp.Or(u.Port(), "5432")
	query, queryErr := url.ParseQuery(u.RawQuery)
	c.sslMode = "verify-full"
	if setting.IsLoopback(c.host) {
		c.sslMode = "disable"
	}
	if query.Has("sslmode") {
		c.sslMode = strings.Join(query["sslmode"], ",")
		query.Del("sslmode")
	}
	_, hasPassword := u.User.Password()
	switch {
	case hasPassword || query.Has("password"):
		return fmt.Errorf("holds a password; move it to password_file, and %s", form)
	case queryErr != nil || len(query) > 0:
		return fmt.Errorf("takes no parameter but sslmode; %s?sslmode=MODE", form)
	case !accountPattern().MatchString(string(c.account)) || strings.HasPrefix(string(c.account)+"_", "pg_"):
		return fmt.Errorf("needs an account of up to 32 lower-case letters, digits and '_', such as jit_shop; %s", form)
	case !isAddress(c.host, c.port):
		return fmt.Errorf("needs one host, and a port from 1 to 65535; %s", form)
	case checkIdentifier(c.database) != nil:
		return fmt.Errorf("needs a database's name of up to %d bytes; %s", maxIdentifier, form)
	case !slices.Contains(sslModes, c.sslMode):
		return fmt.Errorf("has an unknown sslmode; write one of %s", strings.Join(sslModes, ", "))
	}
	return nil
}

func isAddress(host, port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return hostPattern.MatchString(host) && err == nil && number != 0
}

// NewGrant returns an empty grant.
func (*Config) NewGrant() backends.Grant { return new(loginGrant) }

// Deliver implements backends.Deliverer.
func (*Config) Deliver(cred backends.Credential) backends.Delivery { return libpq.Deliver(cred) }

func (c *Config) address() string { return net.JoinHostPort(c.host, c.port) }
