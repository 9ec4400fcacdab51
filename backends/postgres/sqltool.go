package postgres

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/database"
)

// Server implements database.Backend.
func (b *backend) Server(string) database.Server {
	return database.Server{Host: b.host, Port: b.port, Name: b.database, SSLMode: b.sslMode, CAFile: b.CAFile}
}

// Access implements database.Backend.
func (*backend) Access(grant backends.Grant) (database.Access, bool) {
	g, ok := grant.(*loginGrant)
	if !ok {
		return database.Access{}, false
	}
	access := database.Access{Engine: database.Postgres, ReadOnly: true}
	for _, t := range g.Tables {
		rights := strings.Join(t.privileges, ", ")
		if len(t.Columns) > 0 {
			rights += "; only the columns " + strings.Join(t.Columns, ", ")
		}
		access.Tables = append(access.Tables, cmp.Or(t.Schema, "public")+"."+t.Name+" ("+rights+")")
		access.ReadOnly = access.ReadOnly && slices.Equal(t.privileges, []string{"select"})
	}
	return access, true
}
