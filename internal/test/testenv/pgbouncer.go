package testenv

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// StartPgBouncer puts PgBouncer before the server, pooling by transaction, and returns its address. It looks each
// user up in the server, as it must for logins that come and go.
func (p *Postgres) StartPgBouncer(t testing.TB) string {
	t.Helper()
	root := Debian(t, "pgbouncer")
	dir, addr := serverDir(t, "pgbouncer"), FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	_, serverPort, _ := net.SplitHostPort(p.Addr)
	files := map[string]string{
		"users": fmt.Sprintf("%q %q\n", "postgres", p.Password),
		"pgbouncer.ini": fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s auth_user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
; A client whose login the server refuses waits this long for its error.
query_wait_timeout = 5
`, serverPort, port),
	}
	for name, text := range files {
		expect.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		giveToServer(t, filepath.Join(dir, name))
	}
	cmd := DebianCommand(root, "usr/sbin/pgbouncer", "pgbouncer.ini")
	cmd.Dir, cmd.SysProcAttr = dir, asServerUser()
	Start(t, cmd, syscall.SIGKILL)
	pooled := *p
	pooled.Addr = addr
	Eventually(t, "PgBouncer", func() error { return pooled.exec("postgres", "SELECT 1") })
	return addr
}
