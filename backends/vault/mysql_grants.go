package vault

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

const quotedName = "`(?:[^`]|``)*`"

var (
	// grantLine splits a line of SHOW GRANTS into its privileges, their object and the rest. The rest can hold the
	// hash of a password, so never show it.
	grantLine = regexp.MustCompile("(?s)^GRANT ((?:" + quotedName + "|[^`])+?)(?: ON ((?:" + quotedName +
		"|[^`])+?))? TO (.*)$")
	columnList = regexp.MustCompile(`\s*\((?:` + quotedName + "|[^`)])*\\)")
	// lastingPrivileges make or change things that stay when the login is dropped, or act as another account.
	lastingPrivileges = []string{
		"ALL PRIVILEGES", "ALTER", "ALTER ROUTINE", "CREATE", "CREATE ROUTINE", "CREATE VIEW", "EVENT", "INDEX",
		"PROXY", "TRIGGER",
	}
)

// mysqlRight is a privilege on an object such as shop.orders, shop.* or *.*.
type mysqlRight struct{ privilege, object string }

func (r mysqlRight) String() string { return strings.ToLower(r.privilege) + " on " + r.object }

// isUnsafe reports whether the right reaches beyond a lease, whatever its grant lists.
func (r mysqlRight) isUnsafe() bool {
	return r.object == "*.*" || strings.HasPrefix(r.object, "mysql.") || strings.HasSuffix(r.privilege, " OPTION") ||
		slices.Contains(lastingPrivileges, r.privilege)
}

// mysqlRights returns the login's rights, with those of every role that it may take. It changes conn's active role.
func mysqlRights(ctx context.Context, conn mysqlConn) (rights []mysqlRight, err error) {
	// These decide how SHOW GRANTS quotes names.
	if _, err := conn.ExecContext(ctx, "SET SESSION sql_mode = '', sql_quote_show_create = 1"); err != nil {
		return nil, err
	}
	roles, err := conn.rows(ctx, "SELECT role_name FROM information_schema.applicable_roles")
	if err != nil {
		return nil, err
	}
	// MySQL takes all roles at once. MariaDB takes one at a time, and refuses one that comes only through another.
	choices := []string{"DO 0", "SET ROLE ALL"}
	for _, row := range roles {
		choices = append(choices, "SET ROLE "+backquote(row[0]))
	}
	for _, choice := range choices {
		if _, err := conn.ExecContext(ctx, choice); isMySQLError(err) {
			continue
		}
		lines, err := conn.rows(ctx, "SHOW GRANTS")
		if err != nil {
			return nil, err
		}
		for _, row := range lines {
			rights = append(rights, parseGrant(row[0])...)
		}
	}
	return rights, nil
}

// parseGrant returns the rights in a line of SHOW GRANTS. Membership of a role is not one.
func parseGrant(line string) (rights []mysqlRight) {
	match := grantLine.FindStringSubmatch(line)
	if match == nil {
		return nil
	}
	granted, object, rest := match[1], strings.ReplaceAll(match[2], "`", ""), match[3]
	if object == "" {
		if strings.Contains(rest, "WITH ADMIN OPTION") {
			return []mysqlRight{{"ADMIN OPTION", strings.ReplaceAll(granted, "`", "")}}
		}
		return nil
	}
	for privilege := range strings.SplitSeq(columnList.ReplaceAllString(granted, ""), ",") {
		if privilege = strings.TrimSpace(privilege); privilege != "USAGE" {
			rights = append(rights, mysqlRight{privilege, object})
		}
	}
	if strings.Contains(rest, " GRANT OPTION") {
		rights = append(rights, mysqlRight{"GRANT OPTION", object})
	}
	return rights
}
