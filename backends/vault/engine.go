package vault

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

// engine is the kind of database that a role makes logins in. The empty one counts as PostgreSQL: that is what a
// handle, a credential or a config means when it names none.
type engine string

const (
	enginePostgres engine = "postgres"
	engineMySQL    engine = "mysql"
	engineMariaDB  engine = "mariadb"
	engineOther    engine = "other"
)

func (e engine) isPostgres() bool { return e == "" || e == enginePostgres }

// isMySQL is true of MariaDB too. Only their setup differs.
func (e engine) isMySQL() bool { return e == engineMySQL || e == engineMariaDB }

func (e engine) defaultPort() int {
	switch {
	case e.isPostgres():
		return 5432
	case e.isMySQL():
		return 3306
	}
	return 0
}

// learnedEngine is an entry of backend.engines.
type learnedEngine struct {
	engine engine
	until  time.Time
}

// engineOf returns the engine that the config names, or else what Vault shows of the role.
func (b *backend) engineOf(ctx context.Context, role string) (engine, error) {
	if b.config.Engine != "" {
		return engine(b.config.Engine), nil
	}
	if known, ok := b.engines.Load(role); ok && b.now().Before(known.(learnedEngine).until) {
		return known.(learnedEngine).engine, nil
	}
	e, err := b.learnEngine(ctx, role)
	if err == nil {
		b.engines.Store(role, learnedEngine{e, b.now().Add(cacheTTL)})
	}
	return e, err
}

var (
	mysqlAccount = regexp.MustCompile("(?i)CREATE USER (IF NOT EXISTS )?['\"`]?{{(user)?name}}['\"`]?@")
	// otherPlugin matches the plugins that are known not to speak PostgreSQL's protocol.
	otherPlugin = regexp.MustCompile(
		`(^|[^a-z])(cassandra|couchbase|elasticsearch|hana|influxdb|mongodb(atlas)?|mssql|oracle|redis|snowflake|valkey)([^a-z]|$)`)
	jsonStatements = regexp.MustCompile(`^\[\s*[{\[]`)
)

// learnEngine goes by the plugin of the role's connection, or failing that by the role's statements. If the policy
// shows neither, the engine is PostgreSQL. A temporary failure is an error, since a guess would misname the variables.
func (b *backend) learnEngine(ctx context.Context, role string) (engine, error) {
	read := func(path string) (map[string]any, error) {
		reply, err := b.vault.Do(ctx, http.MethodGet, b.config.Mount+"/"+path, nil)
		if vaultclient.Denied(err) || vaultclient.Status(err) == http.StatusNotFound {
			return nil, nil
		}
		return reply.Data, err
	}
	definition, err := read("roles/" + role)
	if err != nil {
		return "", err
	}
	var connection map[string]any
	if name, _ := definition["db_name"].(string); namePattern().MatchString(name) {
		if connection, err = read("config/" + name); err != nil {
			return "", err
		}
	}
	plugin, _ := connection["plugin_name"].(string)
	return engineFrom(plugin, fmt.Sprint(definition["creation_statements"])), nil
}

// engineFrom takes PostgreSQL unless something shows otherwise: Redshift's plugin speaks its protocol, and an
// operator can register a plugin under any name.
func engineFrom(plugin, statements string) engine {
	switch {
	case strings.Contains(plugin, "postgres"):
		return enginePostgres
	case strings.Contains(plugin, "mysql"), strings.Contains(plugin, "mariadb"), mysqlAccount.MatchString(statements):
		return engineMySQL
	case otherPlugin.MatchString(plugin), jsonStatements.MatchString(statements):
		return engineOther
	}
	return enginePostgres
}
