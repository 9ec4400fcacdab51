package postgres

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/jackc/pgx/v5"
)

// makers is how many roles share the logins between them. From version 16 a role is a
// member of each login that it made, and PostgreSQL walks all of those memberships whenever
// it alters or drops one. A login is found again by this number, so it never changes.
const makers = 16

// account is the issuer's own login. All that the backend makes is named after it.
type account string

// grantor is the role that holds rights on tables, and administers the groups.
func (a account) grantor() string { return string(a) + "_grantor" }

// maker is the role that makes and ends a login.
func (a account) maker(login string) string {
	return fmt.Sprintf("%s_maker_%d", a, crc32.ChecksumIEEE([]byte(login))%makers)
}

func (a account) login(lease string) string { return string(a) + "_" + lease }

// qualify puts the account's own schema in place of each @ in sql.
func (a account) qualify(sql string) string { return strings.ReplaceAll(sql, "@", quote(string(a))) }

func quote(identifier string) string { return pgx.Identifier{identifier}.Sanitize() }
