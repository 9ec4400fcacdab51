package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	unwantedEvery = 5 * time.Second
	// leasesPerLookup bounds one call of Env.Unwanted.
	leasesPerLookup = 500
	// unwantedAtOnce keeps one slow login from delaying the rest, and leaves connections for mints.
	unwantedAtOnce = 4

	// usableLogins leaves out a login that is disabled and disconnected, and only waits to be dropped.
	usableLogins = `SELECT name FROM @.logins JOIN pg_roles r ON rolname = name
		WHERE rolcanlogin OR r.oid IN (SELECT usesysid FROM pg_stat_get_activity(NULL))`
)

// keepEndingUnwanted runs separately from the sweep, which can be slow. It logs the first failure of each outage.
func (b *backend) keepEndingUnwanted(ctx context.Context) {
	for failing := false; ; {
		err := b.endUnwanted(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			b.log.Warn("cannot end the logins of ended or lost leases", "error", err)
		}
		failing = err != nil
		if sleep.For(ctx, unwantedEvery) != nil {
			return
		}
	}
}

// endUnwanted ends the logins that have no live lease. A failover to a lagging standby brings back logins
// that were revoked, and the issuer's store can lose the lease of one that never was.
func (b *backend) endUnwanted(ctx context.Context) error {
	leases, err := b.queryStrings(ctx, b.account.qualify(usableLogins))
	if err != nil {
		return err
	}
	for i, login := range leases {
		leases[i] = strings.TrimPrefix(login, b.account.login(""))
	}
	var unwanted []string
	for some := range slices.Chunk(leases, leasesPerLookup) {
		found, err := b.unwanted(ctx, some)
		if err != nil {
			return fmt.Errorf("asking the issuer's store: %w", err)
		}
		unwanted = append(unwanted, found...)
	}
	var revocations errgroup.Group
	revocations.SetLimit(unwantedAtOnce)
	for _, lease := range unwanted {
		revocations.Go(func() error {
			login := b.account.login(lease)
			if err := b.revokeLogin(ctx, handle{Login: login}); err != nil {
				return fmt.Errorf("%s: %w", login, err)
			}
			b.log.Info("ended a login whose lease had ended or was lost", "login", login)
			return nil
		})
	}
	return revocations.Wait()
}
