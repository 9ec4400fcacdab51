package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func init() {
	// shop starts PostgreSQL with the tables orders and salaries, and sets $DATABASE.
	// "shop apply FILE" then does what init leaves to do.
	scriptCommands["shop"] = func(ts *testscript.TestScript, _ bool, args []string) {
		t := scriptTest(ts)
		if len(args) == 0 {
			pg := testenv.StartPostgres(t)
			pg.Exec(t, "postgres", "CREATE DATABASE shop")
			pg.Exec(t, "shop", "CREATE TABLE orders AS SELECT 'teapot' AS item; CREATE TABLE salaries (amount int)")
			ts.Setenv("DATABASE", "postgres://"+pg.Addr+"/shop")
			ts.Setenv("OWNER_URL", pg.URL("shop"))
			ts.Setenv("PSQL", pg.Psql)
			ts.Setenv("PATH", ts.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(pg.Psql))
			return
		}
		psql := exec.Command(ts.Getenv("PSQL"), "-X", "-v", "ON_ERROR_STOP=1", "-f", ts.MkAbs(args[1]), "-c", `\password jit_shop`, ts.Getenv("OWNER_URL")) //nolint:gosec // The test's own server.
		// Without a terminal, psql asks for the password on its input.
		psql.Stdin, psql.SysProcAttr = strings.NewReader(strings.Repeat(ts.ReadFile("db-password"), 2)), &syscall.SysProcAttr{Setsid: true}
		if out, err := psql.CombinedOutput(); err != nil {
			ts.Fatalf("%v: %s", err, out)
		}
	}
}
