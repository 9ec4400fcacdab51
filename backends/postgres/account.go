package postgres

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/jackc/pgx/v5"
)

// makers is the number of maker roles, which create and drop the logins. From version 16 a role is a member of each
// login that it created, and PostgreSQL walks all those memberships whenever it alters or drops one, so the logins
// are spread over several roles. A login's maker is computed from this number, so it must never change.
const makers = 16

// account is the name of the issuer's own login. The backend's schema and all its roles are named after it.
type account string

// grantor returns the role that holds the privileges on tables, and administers the groups.
func (a account) grantor() string { return string(a) + "_grantor" }

// maker returns the role that creates and drops a login.
func (a account) maker(login string) string {
	return fmt.Sprintf("%s_maker_%d", a, crc32.ChecksumIEEE([]byte(login))%makers)
}

// killer returns the role that may end a login's connections from the moment that it is made. From version 16 that
// is its maker. In 15 it is the account itself, as a member of pg_signal_backend: its CREATEROLE could take that there
// anyway, and a membership in each login would slow every SET ROLE.
func (a account) killer(login string, major int) string {
	if major < 16 {
		return ""
	}
	return a.maker(login)
}

// logins returns a regular expression for the names of the logins.
func (a account) logins() string { return "^" + a.login("[a-z0-9]{20}$") }

func (a account) login(lease string) string { return string(a) + "_" + lease }

// qualify puts the account's own schema in place of each @ in sql.
func (a account) qualify(sql string) string { return strings.ReplaceAll(sql, "@", quote(string(a))) }

func quote(identifier string) string { return pgx.Identifier{identifier}.Sanitize() }
