package vault

import (
	"context"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

// cacheTTL is how long we rely on what Vault last allowed or refused, before asking again.
const cacheTTL = time.Minute

type backend struct {
	config Config
	vault  *vaultclient.Client
	// postgres, mysql and guard are nil unless config.Database is set.
	postgres *pgconn.Config
	mysql    *mysql.Config
	guard    *guard
	now      func() time.Time
	ledger   backends.Ledger

	// Each of these caches maps a role to the time at which its entry expires.
	revocable   sync.Map // The issuer may revoke the role's leases.
	noTokenRole sync.Map // Vault gives no token for each of its leases.
	noOID       sync.Map // A new login of the role could not connect.

	// inspections maps a role to its *inspectionQueue.
	inspections sync.Map
	// engines maps a role to its learnedEngine.
	engines sync.Map
}

// Open does not wait for Vault, which may be down or sealed.
func (c *Config) Open(_ context.Context, env backends.Env) (backends.Backend, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	b := &backend{config: *c, now: env.Now, ledger: env.Ledger}
	var err error
	if c.Database != nil {
		if b.postgres, err = c.Database.postgresConfig(); err != nil {
			return nil, err
		}
		if b.mysql, err = c.Database.mysqlConfig(); err != nil {
			return nil, err
		}
	}
	if b.vault, err = vaultclient.Open(c.client(), env.Log, env.Now); err != nil {
		return nil, err
	}
	if c.Database != nil {
		b.startGuard(env.Log)
	}
	return b, nil
}

func (b *backend) Close() error {
	if b.guard != nil {
		b.guard.close()
	}
	return b.vault.Close()
}

func (b *backend) isCached(cache *sync.Map, role string) bool {
	until, ok := cache.Load(role)
	return ok && b.now().Before(until.(time.Time))
}
