package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/internal/testenv"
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
		psql := exec.Command(ts.Getenv("PSQL"), "-X", "-v", "ON_ERROR_STOP=1", ts.Getenv("OWNER_URL")) //nolint:gosec // The test's own server.
		psql.Stdin = strings.NewReader(fmt.Sprintf("%s\nALTER ROLE jit_shop PASSWORD '%s';\n", ts.ReadFile(args[1]), strings.TrimSpace(ts.ReadFile("db-password"))))
		if out, err := psql.CombinedOutput(); err != nil {
			ts.Fatalf("%v: %s", err, out)
		}
	}
}
