package sqltool

import (
	"context"
	"net"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/database"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
)

// tlsServer is a database whose statement encrypted gives 1 over TLS, and otherwise 0.
type tlsServer struct {
	query                               func(context.Context, login, string, *table) error
	addr, username, password, encrypted string
}

// wants connects, and requires the connection to be "encrypted" or "plain", or to fail with a cause that has want.
func (s tlsServer) wants(t *testing.T, mode, host, caFile, want string) {
	t.Helper()
	_, port, err := net.SplitHostPort(s.addr)
	expect.OK(t, err)
	l := login{Server: database.Server{Host: host, Port: port, SSLMode: mode, CAFile: setting.File(caFile)}, username: s.username, password: secret.New(s.password)}
	l.tls, err = tlsFor(l.Server)
	expect.OK(t, err)
	rows := newTable(l.password)
	err = s.query(t.Context(), l, s.encrypted, rows)
	row, connects := map[string]string{"encrypted": "[1]", "plain": "[0]"}[want]
	if !connects {
		expect.Error(t, err, want)
	} else if err != nil || string(rows.Rows[0]) != row {
		t.Errorf("sslmode %s gives %s, %v; want a connection that is %s", mode, rows.Rows, err, want)
	}
}

func (s tlsServer) followsEachMode(t *testing.T, caFile string) {
	otherCA, _ := testenv.WriteCertificate(t, t.TempDir())
	s.wants(t, "disable", "127.0.0.1", "", "plain")
	s.wants(t, "prefer", "127.0.0.1", "", "encrypted")
	s.wants(t, "require", "127.0.0.1", "", "encrypted")
	s.wants(t, "verify-ca", "localhost", caFile, "encrypted")
	s.wants(t, "verify-ca", "127.0.0.1", otherCA, "unknown authority")
	s.wants(t, "verify-full", "127.0.0.1", caFile, "encrypted")
	s.wants(t, "verify-full", "localhost", caFile, "wanted to match localhost")
	s.wants(t, "verify-full", "127.0.0.1", otherCA, "unknown authority")
	s.wants(t, "verify-full", "127.0.0.1", "", "unknown authority")
}

func TestTLSToPostgres(t *testing.T) {
	p := testenv.StartPostgres(t)
	s := tlsServer{queryPostgres, p.Addr, "postgres", p.Password, "SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()"}
	s.wants(t, "prefer", "127.0.0.1", "", "plain")
	s.wants(t, "require", "127.0.0.1", "", "refused TLS")
	s.followsEachMode(t, p.ServeTLS(t))
}

func TestTLSToMariaDB(t *testing.T) {
	certFile, keyFile := testenv.WriteCertificate(t, t.TempDir())
	m := testenv.StartMySQL(t, database.MariaDB, "--ssl-cert="+certFile, "--ssl-key="+keyFile)
	const encrypted = "SELECT variable_value <> '' FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher'"
	tlsServer{queryMySQL, m.Addr, "admin", m.Password, encrypted}.followsEachMode(t, certFile)
}
