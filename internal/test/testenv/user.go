package testenv

import (
	"os"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// nobody is who a server that refuses root runs as, if root runs the tests.
const nobody = 65534

// asServerUser returns the attributes of such a server's process.
func asServerUser() *syscall.SysProcAttr {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

// giveToServer makes such a server's user the owner of the paths.
func giveToServer(t testing.TB, paths ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		return
	}
	for _, path := range paths {
		expect.OK(t, os.Chown(path, nobody, nobody))
	}
}

// serverDir is t.TempDir for such a server, whose user could not enter that.
func serverDir(t testing.TB, name string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", name)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, os.RemoveAll(dir)) })
	giveToServer(t, dir)
	return dir
}
