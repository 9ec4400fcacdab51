package testenv

import (
	"syscall"
	"testing"
)

// StartStandby copies the server, and starts the copy as a standby that streams from it.
func (p *Postgres) StartStandby(t testing.TB) *Postgres {
	t.Helper()
	standby := *p
	standby.t, standby.dir = t, serverDir(t, "postgres")
	backup := standby.command("pg_basebackup", "-D", "data", "-d", "postgres://postgres@"+p.Addr+"?sslmode=disable",
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	backup.Env = append(backup.Env, "PGPASSWORD="+p.Password)
	if out, err := backup.CombinedOutput(); err != nil {
		t.Fatalf("pg_basebackup: %v\n%s", err, out)
	}
	standby.Addr = FreeAddr(t)
	standby.Start()
	return &standby
}

// Promote makes a standby the primary, and returns once it takes writes.
func (p *Postgres) Promote() {
	p.t.Helper()
	p.Exec(p.t, "postgres", "DO $$ BEGIN ASSERT pg_promote(wait_seconds => 180); END $$")
}

// Crash ends the server at once: it finishes no transaction, and sends its standbys nothing more.
func (p *Postgres) Crash() { p.process.Stop(syscall.SIGQUIT) }
