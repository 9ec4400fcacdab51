// Package database is what a backend that mints SQL logins says of them, so that the issuer can use one itself.
package database

import (
	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// The engines that the issuer can speak to.
const (
	Postgres = "postgres"
	MySQL    = "mysql"
	MariaDB  = "mariadb"
)

// Backend is a backends.Backend whose credentials have a username and a password for a database. A credential's
// connection names its engine, unless that is PostgreSQL.
type Backend interface {
	// Server returns where the logins for an engine work. That is the server itself, never a pooler.
	Server(engine string) Server
	// Access describes the logins of a grant, without asking any service. ok is false if the issuer cannot use them.
	Access(grant backends.Grant) (_ Access, ok bool)
}

// Server is the address of a database.
type Server struct {
	Host, Port, Name string
	// SSLMode is one of libpq's.
	SSLMode string
	CAFile  setting.File
}

// Access is what is known of an action's logins before one is minted.
type Access struct {
	// Engine is empty if only a credential will say.
	Engine string
	// Tables are as the config names them, each with its privileges.
	Tables []string
	// ReadOnly is true if the issuer itself grants the rights, and grants only select.
	ReadOnly bool
}
