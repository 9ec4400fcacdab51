package vault

import (
	"cmp"
	"net"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/libpq"
	"github.com/jitissuer/jit-issuer/secret"
)

// mysqlSSLModes has MySQL's word for each of libpq's.
var mysqlSSLModes = map[string]string{
	"disable": "DISABLED", "allow": "PREFERRED", "prefer": "PREFERRED",
	"require": "REQUIRED", "verify-ca": "VERIFY_CA", "verify-full": "VERIFY_IDENTITY",
}

// Deliver implements backends.Deliverer. For an engine whose tools it does not know, it asks for neutral names.
func (*Config) Deliver(cred backends.Credential) backends.Delivery {
	at := cred.Connection
	switch e := engine(at["engine"]); {
	case e.isPostgres():
		return libpq.Deliver(cred)
	case !e.isMySQL():
		return backends.Delivery{}
	}
	// Each variable is named even if it has no value, so that no other lease can supply a host for this password.
	return backends.Delivery{
		Settings: map[string]string{
			"MYSQL_USER": cred.Fields["username"].Reveal(), "MYSQL_HOST": at["host"], "MYSQL_TCP_PORT": at["port"],
			"MYSQL_DATABASE": at["database"], "MYSQL_SSL_MODE": mysqlSSLModes[at["sslmode"]],
		},
		Secrets:   map[string]secret.Value{"MYSQL_PWD": cred.Fields["password"]},
		Addresses: []string{net.JoinHostPort(at["host"], cmp.Or(at["port"], "3306"))},
	}
}
