package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	sweepEvery = time.Minute
	// sweepPause is the least time between two sweeps, so that a login that cannot be dropped causes no busy loop.
	sweepPause = time.Second
	// tablesOfGroup lists the tables and views that group $1 has a right on.
	tablesOfGroup = `SELECT DISTINCT c.oid::regclass::text FROM pg_shdepend d JOIN pg_class c ON c.oid = d.objid AND d.classid = 'pg_class'::regclass
		WHERE d.refclassid = 'pg_authid'::regclass AND d.refobjid = to_regrole($1) AND d.deptype = 'a' AND c.relkind <> 'S'`
	// unusedGroups lists the groups with no member. It ignores the grantor, $1, which from version 16 is a member of
	// each group that it created.
	unusedGroups = `SELECT name FROM @.groups g WHERE NOT EXISTS (
		SELECT FROM pg_auth_members WHERE roleid = to_regrole(g.name) AND member <> to_regrole($1))`
	// DROP OWNED revokes ALL, which is an error where the grantor has no right on columns,
	// as with a sequence. This gives the narrower REVOKE that must come first for group $1.
	revokeFromGroup = `SELECT coalesce(string_agg(format('REVOKE %s ON %s FROM %I;', a.privilege_type, c.oid::regclass, $1::text), ''), '')
		FROM pg_shdepend d JOIN pg_class c ON c.oid = d.objid AND d.classid = 'pg_class'::regclass, aclexplode(c.relacl) a
		WHERE d.refclassid = 'pg_authid'::regclass AND d.refobjid = to_regrole($1) AND a.grantee = d.refobjid AND a.grantor = to_regrole($2)`
)

func (b *backend) keepSweeping(ctx context.Context) {
	due := time.NewTicker(sweepEvery)
	defer due.Stop()
	for work := b.sweep; ; {
		if err := work(ctx); err != nil && ctx.Err() == nil {
			b.log.Warn("cannot remove leftover logins and groups", "error", err)
		}
		if sleep.For(ctx, sweepPause) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-due.C:
			work = b.sweep
		case <-b.wakeSweep:
			work = b.sweepLogins
		}
	}
}

// sweep removes logins past their expiry, and groups with no members. It relies only on the account's own tables and
// the database's clock, so it touches no live login, even if another deployment uses the same server or account.
func (b *backend) sweep(ctx context.Context) error {
	failures := []error{b.sweepLogins(ctx)}
	groups, err := b.queryStrings(ctx, b.account.qualify(unusedGroups), b.account.grantor())
	for _, group := range groups {
		if err := b.retry(ctx, func() error { return b.dropGroup(ctx, group) }); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", group, err))
		}
	}
	return errors.Join(append(failures, err)...)
}

// sweepLogins ends all the expired logins before it spends time on the objects of any.
func (b *backend) sweepLogins(ctx context.Context) error {
	logins, err := b.queryStrings(ctx, b.account.qualify("SELECT name FROM @.logins WHERE valid_until < now()"))
	failures := []error{err}
	var left []string
	for _, login := range logins {
		if dropErr, err := b.endLogin(ctx, handle{Login: login}, 0); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", login, err))
		} else if dropErr != nil {
			left = append(left, login)
		}
	}
	for _, login := range left {
		// A login that is locked, as by another replica that is dropping it, is dead and can wait for the next sweep.
		if err := b.drop(ctx, login, sweepDropTime); err != nil && !lostRace(err) && sqlState(err) != pgguard.LockTimeout {
			failures = append(failures, fmt.Errorf("%s is disabled but not dropped; "+
				"if it made objects in another database, run DROP OWNED for it there: %w", login, err))
		}
	}
	return errors.Join(failures...)
}

// dropGroup drops a group that has no member. It checks that again under the lock, because a mint may have added a
// login to the group since.
func (b *backend) dropGroup(ctx context.Context, group string) error {
	// In version 15 a login can act as its group, and make large objects that the group owns.
	owner, err := b.queryStrings(ctx, "SELECT 'yes' FROM ("+ownedObjects+") owned LIMIT 1", group)
	if err == nil && len(owner) > 0 {
		grantor := b.account.grantor()
		err = b.commit(ctx, begin().as(grantor).add("GRANT "+quote(group)+" TO "+quote(grantor)))
		err = errors.Join(err, b.unlinkLargeObjects(ctx, grantor, group, sweepDropTime))
	}
	if err != nil {
		return err
	}
	return b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return b.dropGroupIn(ctx, tx, group) })
	})
}

func (b *backend) dropGroupIn(ctx context.Context, tx pgx.Tx, group string) error {
	rows, _ := tx.Query(ctx, tablesOfGroup, group) // pgx reports the same error through rows.
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	// Mints queue behind this transaction, so it must not wait long itself.
	locks := []string{"SET LOCAL lock_timeout = '200ms'", "SET LOCAL ROLE " + quote(b.account.grantor())}
	for _, table := range tables {
		locks = append(locks, shareLock(table)...)
	}
	if _, err := tx.Exec(ctx, strings.Join(append(locks, b.account.qualify(lockGroups)), "; ")); err != nil {
		return err
	}
	var exists bool
	forget := "DELETE FROM @.groups WHERE name = $2 AND name IN (" + unusedGroups +
		") RETURNING to_regrole(name) IS NOT NULL"
	err = tx.QueryRow(ctx, b.account.qualify(forget), b.account.grantor(), group).Scan(&exists)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	if !exists {
		return nil
	}
	var revoke string
	if err := tx.QueryRow(ctx, revokeFromGroup, group, b.account.grantor()).Scan(&revoke); err != nil {
		return err
	}
	_, err = tx.Exec(ctx, fmt.Sprintf("%[3]s GRANT %[2]s TO %[1]s; DROP OWNED BY %[2]s; DROP ROLE %[2]s",
		quote(b.account.grantor()), quote(group), revoke))
	return err
}
