package vault

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// suspectsPrefix starts the ledger's key for the connections that may be a revoked login's.
	suspectsPrefix    = "suspects "
	suspectsRetention = 24 * time.Hour

	// listSessions leaves out others' idle connections, and the server's own work.
	listSessions = `SELECT id, user, host FROM information_schema.processlist WHERE user IN (?, '` + unauthenticated + `')
		OR command NOT IN ('Sleep', 'Daemon', 'Connect') AND command NOT LIKE 'Binlog Dump%' AND command NOT LIKE 'Slave%'`
	unauthenticated = "unauthenticated user"
	// listOwners has no rows if performance_schema is off, as it is by default in MariaDB.
	listOwners = "SELECT processlist_id, processlist_user FROM performance_schema.threads WHERE processlist_user IS NOT NULL"
)

var portSuffix = regexp.MustCompile(`:\d+$`)

// session is a connection as the process list shows it. While it runs a trigger or a stored routine, that list has
// the definer's account in place of its own.
type session struct {
	id, user, host string
	// owner is the user that it logged in as, or empty if the server does not say.
	owner string
}

func (s session) isOf(username string) bool {
	return s.owner == username || s.owner == "" && s.user == username
}

// mysqlOwners maps each connection's id to its user. It is empty if the server, or the guard's rights, do not show them.
func (b *backend) mysqlOwners(ctx context.Context) (map[string]string, error) {
	rows, err := b.askMySQL(ctx, listOwners)
	if err != nil && !isNoGuard(err) {
		return nil, err
	}
	owners := map[string]string{}
	for _, row := range rows {
		owners[row[0]] = row[1]
	}
	return owners, nil
}

// killMySQL tells the login's connections to end, and reports whether it had any. It also returns the busy
// connections whose owner is not known. It reads no table that a lock could block.
func (b *backend) killMySQL(ctx context.Context, username string) (found bool, unknown []session, err error) {
	rows, err := b.askMySQL(ctx, listSessions, username)
	if err != nil {
		return false, nil, err
	}
	owners, err := b.mysqlOwners(ctx)
	if err != nil {
		return false, nil, err
	}
	for _, row := range rows {
		s := session{id: row[0], user: row[1], host: portSuffix.ReplaceAllString(row[2], ""), owner: owners[row[0]]}
		switch {
		case s.isOf(username):
			found = true
			id, _ := strconv.ParseUint(s.id, 10, 64) // The column is such a number.
			if _, err := b.askMySQL(ctx, "KILL CONNECTION ?", id); err != nil {
				return true, nil, err
			}
		case s.owner == "":
			unknown = append(unknown, s)
		}
	}
	return found, unknown, nil
}

// suspectsAmong returns the ids of the sessions that may be any login's, each with the reason. One is at its
// handshake, which MySQL can finish after the account is gone. Another shows exactly an account's user and host, as a
// definer's do, whereas a client of 'app'@'%' shows its address.
func (b *backend) suspectsAmong(ctx context.Context, sessions []session) (map[string]string, error) {
	var accounts [][]string
	suspects := map[string]string{}
	for _, s := range sessions {
		if s.user == unauthenticated {
			suspects[s.id] = "has not finished its handshake; the server's connect_timeout ends it"
			continue
		}
		if accounts == nil {
			var err error
			if accounts, err = b.askMySQL(ctx, "SELECT User, Host FROM mysql.user"); err != nil {
				return nil, err
			}
		}
		if slices.ContainsFunc(accounts, func(row []string) bool { return row[0] == s.user && strings.EqualFold(row[1], s.host) }) {
			suspects[s.id] = "may be in a trigger or routine, which hides its user; kill it if it is, and turn performance_schema on"
		}
	}
	return suspects, nil
}

// awaitMySQLExit kills the login's connections until none is left, and until each that was a suspect at the first
// look has ended or shown whose it is. The ledger carries those between attempts, so that later connections cannot
// keep a lease revoking.
func (b *backend) awaitMySQLExit(ctx context.Context, username string) error {
	key := suspectsPrefix + username + " "
	var waiting []string
	for began, first := time.Now(), true; ; first = false {
		found, unknown, err := b.killMySQL(ctx, username)
		if err != nil {
			return err
		}
		suspects, err := b.suspectsAmong(ctx, unknown)
		if err != nil {
			return err
		}
		if first && len(suspects) > 0 {
			recorded, err := b.ledger.List(ctx, key)
			if err != nil {
				return errors.New("the issuer cannot read its store")
			}
			waiting = slices.Sorted(maps.Keys(suspects))
			if ids, ok := recorded[key]; ok {
				waiting = strings.Fields(string(ids))
			}
		}
		waiting = slices.DeleteFunc(waiting, func(id string) bool { return suspects[id] == "" })
		switch late := time.Since(began) > startupWait; {
		case !found && len(waiting) == 0:
			return nil
		case late && found:
			return fmt.Errorf("a connection of login %s was killed and has not ended; a long rollback can do that, so look in the process list", username)
		case late:
			_ = b.ledger.Put(ctx, key, []byte(strings.Join(waiting, " ")), b.now().Add(suspectsRetention)) // Else we wait for more.
			reason := fmt.Sprintf("connection %s, perhaps of login %s, %s", waiting[0], username, suspects[waiting[0]])
			return &backends.RetryError{At: b.now().Add(time.Second), Reason: reason}
		}
		if err := sleep.For(ctx, lookEvery); err != nil {
			return err
		}
	}
}
