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

	unauthenticated = "unauthenticated user"
	changeUser      = "Change user"
	// listThreads always has the guard's own connection, unless performance_schema is off, as it is by default in
	// MariaDB, or has a limit that could leave threads out.
	listThreads = `SELECT processlist_id, COALESCE(processlist_user, '` + unauthenticated + `'), '', processlist_command
		FROM performance_schema.threads WHERE @@performance_schema_max_thread_instances < 0 AND processlist_id IS NOT NULL
			AND (processlist_user = ? OR processlist_command = '` + changeUser + `' OR processlist_id = CONNECTION_ID()
				OR processlist_user IS NULL AND name LIKE '%one_connection')`
	// listProcesses leaves out others' idle connections, and the server's own work. After KILL QUERY, the list has
	// Killed in place of any command, so one with no statement may be changing its user.
	listProcesses = `SELECT id, user, host, IF(command = 'Killed' AND info IS NULL, '` + changeUser + `', command)
		FROM information_schema.processlist WHERE user IN (?, '` + unauthenticated + `')
			OR command NOT IN ('Sleep', 'Daemon', 'Connect') AND command NOT LIKE 'Binlog Dump%' AND command NOT LIKE 'Slave%'`
)

var portSuffix = regexp.MustCompile(`:\d+$`)

// mysqlThread is a connection to the server.
type mysqlThread struct {
	id, user, host, command string
	// exact says that user is the one that it logged in as. The process list has instead the definer of a trigger or
	// a routine that it runs, or whatever name it has asked to change to.
	exact bool
}

// isLoggingIn reports whether the connection may yet become any login's: MySQL can finish a handshake after the
// account is gone, and when a change of user fails, MariaDB gives back the old user, even a dropped one.
func (s mysqlThread) isLoggingIn() bool { return s.user == unauthenticated || s.command == changeUser }

// mysqlThreads returns the login's connections, and each other one that may be hiding its user. It reads the
// process list only if it must, because in MySQL that waits for any client that stalls in a change of user.
func (b *backend) mysqlThreads(ctx context.Context, username string) (threads []mysqlThread, err error) {
	rows, err := b.queryMySQLGuard(ctx, listThreads, username)
	if err != nil && !isNoGuard(err) {
		return nil, err
	}
	exact := len(rows) > 0
	if !exact {
		if rows, err = b.queryMySQLGuard(ctx, listProcesses, username); err != nil {
			return nil, err
		}
	}
	for _, row := range rows {
		threads = append(threads, mysqlThread{
			id: row[0], user: row[1], host: portSuffix.ReplaceAllString(row[2], ""), command: row[3], exact: exact,
		})
	}
	return threads, nil
}

func (b *backend) killThread(ctx context.Context, s mysqlThread) error {
	id, _ := strconv.ParseUint(s.id, 10, 64) // The column is such a number.
	_, err := b.queryMySQLGuard(ctx, "KILL CONNECTION ?", id)
	return err
}

// killMySQL tells the login's connections to end, and reports whether it had any. It also returns the other threads
// that it saw.
func (b *backend) killMySQL(ctx context.Context, username string) (found bool, others []mysqlThread, err error) {
	threads, err := b.mysqlThreads(ctx, username)
	if err != nil {
		return false, nil, err
	}
	for _, s := range threads {
		if s.user != username {
			others = append(others, s)
			continue
		}
		found = true
		if err := b.killThread(ctx, s); err != nil {
			return true, nil, err
		}
	}
	return found, others, nil
}

// suspectsAmong returns the ids of the threads that may be any login's, each with the reason. One in a trigger or
// routine shows exactly an account's user and host, whereas a client of 'app'@'%' shows its address.
func (b *backend) suspectsAmong(ctx context.Context, threads []mysqlThread) (map[string]string, error) {
	var accounts [][]string
	suspects := map[string]string{}
	for _, s := range threads {
		switch {
		case s.isLoggingIn():
			suspects[s.id] = "seemed stalled in a handshake or a change of user, was killed, and has not ended; " +
				"look in the process list"
		case s.exact:
		case s.command == "Busy": // MariaDB could not read its command just then.
			suspects[s.id] = "does not show what it is doing; turn performance_schema on"
		default:
			if accounts == nil {
				var err error
				if accounts, err = b.queryMySQLGuard(ctx, "SELECT User, Host FROM mysql.user"); err != nil {
					return nil, err
				}
			}
			isAccount := func(row []string) bool { return row[0] == s.user && strings.EqualFold(row[1], s.host) }
			if slices.ContainsFunc(accounts, isAccount) {
				suspects[s.id] = "may be in a trigger or routine, which hides its user; " +
					"kill it if it is, and turn performance_schema on"
			}
		}
	}
	return suspects, nil
}

// killStalled kills those of the threads with the ids that are logging in, since a client can draw that out for
// ever. One that runs a statement is spared: it may be the application's.
func (b *backend) killStalled(ctx context.Context, threads []mysqlThread, ids []string) error {
	for _, s := range threads {
		if s.isLoggingIn() && slices.Contains(ids, s.id) {
			if err := b.killThread(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitMySQLExit kills the login's connections until none is left, and until each that was a suspect at the first
// look has ended or shown whose it is. The ledger carries those between attempts, so that later connections cannot
// keep a lease revoking.
func (b *backend) awaitMySQLExit(ctx context.Context, username string) error {
	key := suspectsPrefix + username + " "
	var waiting []string
	var killedAt time.Time
	for began, first := time.Now(), true; ; first = false {
		found, others, err := b.killMySQL(ctx, username)
		if err != nil {
			return err
		}
		suspects, err := b.suspectsAmong(ctx, others)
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
		// MariaDB pauses for a second after a failed change of user, even one that it was told to kill.
		late := !killedAt.IsZero() && time.Since(killedAt) > startupWait
		switch {
		case !found && len(waiting) == 0:
			return nil
		case late && found:
			return fmt.Errorf("a connection of login %s was killed and has not ended; "+
				"a long rollback can do that, so look in the process list", username)
		case late:
			// If this fails, the next attempt also waits for newer suspects.
			_ = b.ledger.Put(ctx, key, []byte(strings.Join(waiting, " ")), b.now().Add(suspectsRetention))
			reason := fmt.Sprintf("connection %s, perhaps of login %s, %s", waiting[0], username, suspects[waiting[0]])
			return &backends.RetryError{At: b.now().Add(time.Second), Reason: reason}
		case killedAt.IsZero() && time.Since(began) > startupWait:
			if err := b.killStalled(ctx, others, waiting); err != nil {
				return err
			}
			killedAt = time.Now()
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}
