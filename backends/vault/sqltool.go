package vault

import (
	"cmp"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	sqldb "github.com/jitissuer/jit-issuer/internal/database"
)

// Server implements database.Backend.
func (b *backend) Server(e string) sqldb.Server {
	d := b.config.Database
	return sqldb.Server{Host: d.Host, Port: d.port(engine(e)), Name: d.Name, SSLMode: d.SSLMode, CAFile: d.CAFile}
}

// Access implements database.Backend. Only Vault's role decides what a login may do, so none is called read-only.
func (b *backend) Access(grant backends.Grant) (sqldb.Access, bool) {
	g, ok := grant.(*roleGrant)
	if !ok || b.config.Database == nil || engine(b.config.Engine) == engineOther {
		return sqldb.Access{}, false
	}
	access := sqldb.Access{Engine: b.config.Engine}
	for _, table := range g.Tables {
		access.Tables = append(access.Tables,
			table+" ("+strings.ToLower(cmp.Or(strings.Join(g.Privileges, ", "), "select"))+")")
	}
	return access, true
}
