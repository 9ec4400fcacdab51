package testenv

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

const giteaConfig = `RUN_USER = %s
RUN_MODE = prod
WORK_PATH = %s
[server]
HTTP_ADDR = %s
HTTP_PORT = %s
ROOT_URL = %s/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = bcrypt
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
`

// Gitea is a forge on loopback with one user, acme, who is its admin.
type Gitea struct {
	URL string
	// Token is acme's, and may do everything.
	Token string
	// Git is the path of the recent git that comes with it.
	Git string
}

// StartGitea starts a Gitea with no repository.
func StartGitea(t testing.TB) *Gitea {
	t.Helper()
	bin := Conda(t, "gitea=1.25.5")
	dir := serverDir(t, "gitea")
	account, err := user.LookupId(strconv.Itoa(cmp.Or(os.Geteuid(), nobody))) // Root is 0.
	expect.OK(t, err)
	addr := FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	g := &Gitea{URL: "http://" + addr, Git: filepath.Join(bin, "git")}
	config := filepath.Join(dir, "app.ini")
	expect.OK(t, os.WriteFile(config, fmt.Appendf(nil, giteaConfig, account.Username, dir, host, port, g.URL), 0o600))
	giveToServer(t, config)

	gitea := func(args ...string) *exec.Cmd {
		cmd := command(filepath.Join(bin, "gitea"), append([]string{"-c", config}, args...)...)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "USER=" + account.Username, "PATH=" + bin + ":/usr/bin:/bin"}
		cmd.SysProcAttr = asServerUser()
		return cmd
	}
	for _, args := range [][]string{
		{"migrate"},
		{"admin", "user", "create", "--username", "acme", "--password", rand.Text(), "--email", "acme@example.com", "--admin", "--must-change-password=false"},
		{"admin", "user", "generate-access-token", "--username", "acme", "--scopes", "all", "--raw"},
	} {
		out, err := gitea(args...).CombinedOutput()
		if err != nil {
			t.Fatalf("gitea %s: %v\n%s", args[0], err, out)
		}
		g.Token = strings.TrimSpace(string(out))
	}
	Start(t, gitea("web"), syscall.SIGKILL)
	Eventually(t, "Gitea", func() error { return g.call(http.MethodGet, "/user", nil, nil) })
	return g
}

// API calls a path below /api/v1 as acme, and fails the test unless that succeeds. body and reply may be nil.
func (g *Gitea) API(t testing.TB, method, path string, body, reply any) {
	t.Helper()
	expect.OK(t, g.call(method, path, body, reply))
}

func (g *Gitea) call(method, path string, body, reply any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequest(method, g.URL+"/api/v1"+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Authorization": {"token " + g.Token}, "Content-Type": {"application/json"}}
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err = io.ReadAll(resp.Body)
	switch {
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, text)
	case err != nil || reply == nil:
		return err
	}
	return json.Unmarshal(text, reply)
}
