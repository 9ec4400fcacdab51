package harness_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const (
	networkPage = docstest.Page("reference/network.md")
	limitedRun  = "$RUN --allow-host api.example.com --allow-host '*.cdn.example.com' "
	// curlDirect ignores the proxy variables.
	curlDirect = "curl -sS --noproxy '*' "
	// The statuses of curl.
	notResolved, notConnected, tunnelRefused = 6, 7, 56
)

func TestOnlyAllowedHostsAreReachable(t *testing.T) {
	n := inTestNetwork(t)
	if n == nil {
		return
	}
	u := n.nobody()
	u.sh(0, limitedRun+"curl -sS https://api.example.com http://API.example.com. http://a.cdn.example.com http://b.c.cdn.example.com",
		"192.0.2.10:443", "192.0.2.10:80", "192.0.2.11:80")
	u.sh(0, limitedRun+curlDirect+"https://api.example.com http://b.c.cdn.example.com", "192.0.2.10:443", "192.0.2.11:80")
	u.sh(0, limitedRun+"sh fetch https://api.example.com", "192.0.2.10:443")
	u.sh(0, "$RUN --allow-host listed.example.com:8080 --allow-host 192.0.2.15 "+curlDirect+"listed.example.com:8080 192.0.2.15", "192.0.2.14:8080", "192.0.2.15:80")

	const fix = "refused other.example.com:443; to allow it, add --allow-host other.example.com\n"
	u.sh(tunnelRefused, limitedRun+"curl -sSi https://other.example.com", "HTTP/1.1 403 issuer: refused other.example.com:443", "\nissuer: "+fix)
	u.sh(0, limitedRun+"curl -sS api.example.com:8080 cdn.example.com 192.0.2.66 2>/dev/null",
		"--allow-host api.example.com:8080", "--allow-host cdn.example.com", "--allow-host 192.0.2.66")
	u.sh(0, limitedRun+"curl -sS -H 'Host: other.example.com' api.example.com", "192.0.2.10:80")
	if out := u.sh(1, limitedRun+"sh fetch https://other.example.com", "ENOTFOUND", "--allow-host other.example.com"); strings.Count(out, "issuer:") != 1 {
		t.Errorf("one refusal was logged as:\n%s", out)
	}
	u.sh(notResolved, limitedRun+curlDirect+"listed.example.com")
	for _, address := range []string{"192.0.2.66", "192.0.2.66:1023", "192.0.2.10:8080", "api.example.com:8080", "localhost:8080", "[::1]:8080"} {
		u.sh(notConnected, limitedRun+curlDirect+address)
	}
	// Whichever server the program asks, the gate answers.
	u.sh(0, limitedRun+`node -e 'const dns = require("dns"); dns.setServers(["192.0.2.66"])
		dns.resolve4("api.example.com", (e, a) => console.log(a)); dns.resolveTxt("data.other.example.com", e => console.log(e.code))'`, "198.18.0.1", "ENOTFOUND")
	u.sh(0, limitedRun+`bash -c 'echo other >/dev/udp/127.0.0.53/53; curl -s api.example.com; tail -n +3 /proc/net/dev | cut -d: -f1 | xargs echo devices'`, "devices lo\n")
	n.neverSaw("other", "192.0.2.66", ":1023", "192.0.2.10:8080", "127.0.0.1:8080", "[::1]")

	u.sh(0, "$RUN "+curlDirect+"other.example.com 192.0.2.66:1023 [::1]:8080", "192.0.2.66:80", "192.0.2.66:1023", "[::1]:8080")
	u.sh(0, networkPage.Example(t, "registry.example.com"), "192.0.2.12:443")
}

func TestLoopbackIsReachableOnlyWhereNamed(t *testing.T) {
	n := inTestNetwork(t)
	if n == nil {
		return
	}
	u := n.nobody()
	u.sh(0, limitedRun+"curl -sS local.cdn.example.com", "leads to a local address", "--allow-host 127.0.0.2:80")
	u.sh(0, "! "+limitedRun+curlDirect+"local.cdn.example.com", "leads to a local address")
	u.sh(0, limitedRun+"--allow-host 127.0.0.2:8080 curl -sS local.cdn.example.com --next -sS --noproxy '' localhost:8080", "leads to a local", "refused localhost:8080")
	n.neverSaw("127.0.0.")
	u.sh(0, limitedRun+"--allow-host 127.0.0.2 curl -sS local.cdn.example.com", "reached 127.0.0.2:80")
	u.sh(0, "$RUN --allow-host localhost:8080 curl -fsS localhost:8080 127.0.0.1:8080 [::1]:8080", "reached")
	u.sh(0, "$RUN --allow-host [::1]:8080 curl -sS [::1]:8080", "reached [::1]:8080")
	// The same port is in use outside.
	u.sh(0, limitedRun+`node -e 'require("http").createServer((q, r) => r.end("mine ")).listen(8080, () =>
		require("child_process").exec("curl -sS localhost:8080 127.0.0.1:8080 app.localhost:8080; curl -sS --noproxy \\* $(uname -n):8080", (e, out) => { console.log(out, e); process.exit() }))'`,
		"mine mine mine mine ")
}

func TestALimitedCommandIsOtherwiseTheSame(t *testing.T) {
	n := inTestNetwork(t)
	if n == nil {
		return
	}
	expect.OK(t, errors.Join(unix.Mount("none", "/run", "tmpfs", 0, ""), os.Mkdir("/run/nscd", 0o755))) //nolint:gosec // Everyone reads it.
	resolver, err := net.Listen("unix", "/run/nscd/socket")
	expect.OK(t, err)
	defer resolver.Close()
	expect.OK(t, errors.Join(unix.Mount("none", "/etc/ssh", "tmpfs", 0, ""), os.Mkdir("/etc/ssh/ssh_config.d", 0o755))) //nolint:gosec // As above.
	root, _ := mailUser(t, nil)
	root.sh(0, "cd /etc/ssh; echo 'Include /etc/ssh/ssh_config.d/*.conf' >ssh_config; echo 'Port 2222' >ssh_config.d/port.conf; chmod 644 ssh_config */*")

	u := n.nobody()
	u.sh(0, limitedRun+"sh -ec 'git init -q; git status; ssh -G example.com; grep CapEff /proc/self/status; echo $(ls /proc/self/fd) open'",
		"No commits", "port 2222", "CapEff:\t0000000000000000", "0 1 2 3 open")
	// In an outer user namespace too, as its root or not.
	for _, as := range []string{"--map-root-user", "--map-current-user"} {
		u.sh(0, "unshare "+as+" "+limitedRun+curlDirect+"api.example.com", "192.0.2.10:80")
	}
	u.sh(0, "$RUN test -S /run/nscd/socket; "+limitedRun+"test ! -S /run/nscd/socket")
	u.sh(1, limitedRun+"cat $ISSUER_CONFIG", "Permission denied")
	u.sh(2, limitedRun+"sh -c 'echo >>/etc/hosts'", "Permission denied")
	u.sh(1, limitedRun+"sh -c 'cat /proc/$PPID/environ'", "Permission denied")
	u.sh(127, `printf '#!/no/such\n' >tool; chmod +x tool; `+limitedRun+"./tool", "./tool: no such file")
	u.sh(126, `cp /bin/sh ~/sh; echo "#!$HOME/sh" >tool; `+limitedRun+"./tool", "--read")

	limitedExec := execContacts + "--allow-host api.example.com "
	root.sh(0, limitedExec+"--fd 5 sh -ec 'head -c3 <&5; touch f; chown 7:8 f; stat -c \" %u:%g\" f; grep CapEff /proc/self/status'", "eyJ 7:8", "00000000000004db")
	root.sh(143, limitedExec+"sh -c 'kill $$'")
	// A secret in /etc has the folder's files granted one by one.
	root.sh(0, limitedExec+"--hide /etc/ssh "+curlDirect+"api.example.com", "192.0.2.10:80")
	for _, bad := range []string{"https://example.com", "'*'", "example.com:0", "a.example.com,b.example.com", "''"} {
		root.sh(harness.StatusFailed, execContacts+"--allow-host "+bad+" true", "--allow-host", "write ")
	}
}

func TestABackendIsReachableOnceItIsGranted(t *testing.T) {
	// Install them while there is a network.
	testenv.Tool(t, "postgres", "postgresql=18.6")
	testenv.Tool(t, "vault", "vault=2.0.1")
	n := inTestNetwork(t)
	if n == nil {
		return
	}
	dir, err := os.MkdirTemp("", "certificate")
	expect.OK(t, err)
	defer os.RemoveAll(dir)
	newUser(t, nil).sh(0, "cp "+n.certificate+" "+n.key+" "+dir+"; chown -R 65534 "+dir)
	postgres := testenv.StartPostgres(t, "ssl=on", "ssl_cert_file="+dir+"/certificate.pem", "ssl_key_file="+dir+"/key.pem")
	stack := vaulttest.StartOn(t, postgres, testenv.StartVault(t))
	_, port, _ := strings.Cut(postgres.Addr, ":")
	bin := filepath.Dir(postgres.Psql)
	u := newUser(t, servertest.New(t, servertest.Options{
		YAML: "backends:\n  - " + strings.Replace(stack.BackendYAML, "host: 127.0.0.1", "host: db.example.com", 1) +
			"\nactions:\n  - {name: orders.read, backend: db, grant: {role: orders-read}}\n",
		Files: map[string]string{"tools.yaml": "tools:\n  psql: {action: orders.read}\n"},
	}), bin)
	u.env = append(u.env, "PGSSLROOTCERT="+n.certificate)
	const query = `psql -XAt sslmode=verify-full -c "SELECT item FROM orders"`
	run := limitedRun + readable(t, bin)
	u.sh(0, run+query, "teapot")
	u.sh(0, run+"issuer exec --action orders.read"+readable(t, bin)+query, "teapot")
	u.sh(1, run+"bash -c ': </dev/tcp/db.example.com/"+port+"'", "refused to look up db.example.com")
	u.sh(1, run+"bash -c '"+query+"; : </dev/tcp/127.0.0.1/"+port+"'", "teapot", "Connection refused")

	u.site.Start(t)
	u, _ = u.withTurn(nil)
	u.sh(0, networkPage.Example(t, "orders.read"), "3")
	exec := "issuer exec --action orders.read --allow-host api.example.com" + readable(t, bin)
	u.sh(0, exec+"sh -ec '"+query+"; curl -sS api.example.com; curl -sS --noproxy api.example.com api.example.com'", "teapot", "192.0.2.10:80\nreached 192.0.2.10:80")
	u.sh(2, exec+query+" -h 127.0.0.1", "Connection refused")
}

func TestGitAndGHReachTheirOriginWhenHostsAreLimited(t *testing.T) {
	t.Parallel()
	u, hub, listIssues := githubUser(t)
	run := "$RUN --allow-host 127.0.0.9:9 --scope repo.write --arg repo=acme/api --scope issues.read --arg repo=acme/api "
	u.sh(0, run+"sh -ec 'git clone "+hub.CloneURL("acme/api")+"; cd api; git commit --allow-empty -m Pushed; git push; "+listIssues+"'", "The build is red")
	u.site.Start(t)
	u, _ = u.withTurn(nil)
	u.sh(0, "issuer exec --allow-host 127.0.0.9:9 --action repo.write --arg repo=acme/api git clone "+hub.CloneURL("acme/api")+" again; git -C again log", "Pushed")
}

func TestMySQLReachesItsBackendWhenHostsAreLimited(t *testing.T) {
	t.Parallel()
	engine := vaulttest.MySQLEngines[0]
	server := testenv.StartMySQL(t, engine)
	stack := vaulttest.StartMySQLOn(t, server, testenv.StartVault(t))
	u := newUser(t, servertest.New(t, servertest.Options{
		YAML:  "backends:\n  - " + stack.BackendYAML + "\nactions:\n  - {name: orders.read, backend: db, grant: {role: orders-read}}\n",
		Files: map[string]string{"tools.yaml": "tools:\n  " + engine + ": {action: orders.read}\n"},
	}), filepath.Dir(server.Client))
	u.env = append(u.env, server.ClientEnv...)
	run := "$RUN --allow-host 127.0.0.9:9 --env LD_LIBRARY_PATH --read " + server.Installation + " "
	u.sh(0, run+engine+" -e 'SELECT item FROM orders'", "teapot")
	u.sh(1, run+"bash -c ': </dev/tcp/"+strings.Replace(server.Addr, ":", "/", 1)+"'", "Connection refused")
}

func TestTheUsersProxyIsUsed(t *testing.T) {
	n := inTestNetwork(t)
	if n == nil {
		return
	}
	n.serveCorporateProxy("3128")
	n.serveCorporateProxy("3443")
	u := n.nobody()
	root, _ := mailUser(t, nil)
	const proxy = "http://alice:p%40ss@192.0.2.3:3128" //nolint:gosec // The test's own.
	for _, who := range []*user{u, root} {
		who.env = append(who.env, "http_proxy="+proxy, "HTTPS_PROXY="+proxy, "no_proxy=api.example.com")
	}
	const pages = "curl -sS http://outside.example.com/?a=%zz https://outside.example.com https://api.example.com"
	reached := []string{"proxied http://outside.example.com", "/?a=%zz", "192.0.2.99:443", "192.0.2.10:443"}

	limited := limitedRun + "--allow-host outside.example.com "
	u.sh(0, limited+pages, reached...)
	u.sh(0, limited+"sh fetch https://outside.example.com", "192.0.2.99:443")
	u.sh(0, limited+execContacts+pages, reached...)
	overTLS := "https_proxy=https://alice:p%40ss@registry.example.com:3443 " + limited + "curl -sSi https://outside.example.com"
	u.sh(0, "SSL_CERT_FILE=$CURL_CA_BUNDLE "+overTLS, "192.0.2.99:443")
	u.sh(tunnelRefused, overTLS, "unknown authority")
	u.sh(0, limited+"curl -sS other.example.com local.cdn.example.com", "refused other.example.com", "leads to a local address")
	u.sh(notConnected, limited+"curl -sS -x "+proxy+" other.example.com")
	u.sh(tunnelRefused, "HTTPS_PROXY=alice:wrong@192.0.2.3:3128 "+limited+"curl -sSi https://outside.example.com", "192.0.2.3:3128: it answered 407")
	n.neverSaw("other", "proxy for local", "proxy for api")

	u.sh(0, "$RUN --env http_proxy,HTTPS_PROXY "+pages, reached...)
	u.sh(0, "$RUN --env http_proxy,HTTPS_PROXY "+execContacts+pages, reached...)
	root.sh(0, execContacts+"--env http_proxy curl -sS outside.example.com", "proxied")
	root.sh(0, execContacts+"curl -sS outside.example.com", "who are you", "--env http_proxy,HTTPS_PROXY")
	root.sh(notConnected, "unset http_proxy HTTPS_PROXY; "+execContacts+"curl -sS -x 192.0.2.3:3128 outside.example.com")
	for _, script := range []string{"$RUN env", limited + "env", "http_proxy=http://alice:p/40ss@192.0.2.3 $RUN env"} {
		if out := u.sh(0, script, "HTTPS_PROXY=http://1", "no_proxy="); strings.Contains(out, "40ss") {
			t.Errorf("%s shows the password:\n%s", script, out)
		}
	}
	if out := u.sh(0, "unset HTTPS_PROXY; http_proxy=192.0.2.3:3128 $RUN printenv http_proxy"); out != "192.0.2.3:3128\n" {
		t.Errorf("a proxy without a password became %q", out)
	}
}

func TestWithoutNamespacesHostsAreAGap(t *testing.T) {
	n := inTestNetwork(t)
	if n == nil {
		return
	}
	u := n.nobody()
	// The limit holds only in the new user namespace.
	u.sh(0, `echo 'exec unshare -Ur sh -ec '\''echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'\'' sh "$@"' >restricted`)
	for _, start := range []string{"sh restricted " + limitedRun, limitedRun + "--unconfined ", "$RUN " + execContacts + "--allow-host api.example.com "} {
		u.sh(harness.StatusUnconfined, start+"true", "ignores the proxy variables", "--accept-gap hosts")
		accepted := start + "--accept-gap hosts "
		u.sh(0, accepted+"curl -sS https://api.example.com other.example.com", "192.0.2.10:443", "refused other.example.com:80")
		u.sh(0, accepted+`sh -c 'curl -sS -x ${http_proxy#*@} api.example.com'`, "send the user and password")
	}
	// Inside a limited run, both lists hold.
	u.sh(0, limitedRun+execContacts+"--accept-gap hosts --allow-host api.example.com --allow-host other.example.com "+
		"curl -sS https://api.example.com other.example.com a.cdn.example.com", "192.0.2.10:443", "refused other.example.com:80", "refused a.cdn.example.com:80")
	n.neverSaw("other", "cdn")
}

// BenchmarkAllowHost reports the median time that --allow-host adds to a start, and how fast curl downloads from loopback.
func BenchmarkAllowHost(b *testing.B) {
	const size = 1 << 30
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		for block, sent := make([]byte, 1<<20), 0; sent < size; sent += len(block) {
			_, _ = w.Write(block)
		}
	}))
	defer server.Close()
	u, _ := mailUser(b, nil)
	address := server.Listener.Addr().String()
	_, port, _ := strings.Cut(address, ":")
	open, limited := []string{"--port", port}, []string{"--allow-host", address}
	timed := func(flags []string, command ...string) float64 {
		cmd := exec.Command(binary(b), slices.Concat([]string{"exec", "--action", "contacts.read"}, flags, command)...) //nolint:gosec // The benchmark's own.
		cmd.Dir, cmd.Env, cmd.Stderr = u.work, u.env, io.Discard
		start := time.Now()
		expect.OK(b, cmd.Run())
		return time.Since(start).Seconds()
	}
	report := func(unit string, measure func() float64) {
		b.Run(unit, func(b *testing.B) {
			var values []float64
			for b.Loop() {
				values = append(values, measure())
			}
			slices.Sort(values)
			b.ReportMetric(values[len(values)/2], unit)
		})
	}
	download := func(flags []string, options ...string) func() float64 {
		return func() float64 {
			return size / 1e6 / timed(flags, append([]string{"curl", "-fsSo", os.DevNull, server.URL}, options...)...)
		}
	}
	report("ms-added", func() float64 { return 1000 * (timed(limited, "true") - timed(open, "true")) })
	report("MBps-unlimited", download(open))
	report("MBps-forwarded", download(limited))
	report("MBps-tunnel", download(limited, "--noproxy", "", "--proxytunnel"))
	report("MBps-plain-proxy", download(limited, "--noproxy", ""))
}
