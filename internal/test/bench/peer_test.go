package bench

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/tokens"
)

const rounds = 5

// contender is a server under one kind of load.
type contender struct {
	name     string
	addrs    []string
	requests func(n int) [][]byte
	// n is how many requests make a round.
	n    int
	then followUp
}

// compare takes turns among the contenders, after a round to warm up, and reports
// the median round of each. The first is the yardstick.
func compare(b *testing.B, connections int, contenders ...contender) {
	runs := make([][]run, len(contenders))
	for round := range rounds + 1 {
		for i, c := range contenders {
			if r := drive(b, c.addrs, connections, c.requests(c.n), c.then); round > 0 {
				runs[i] = append(runs[i], r)
			}
		}
	}
	var first run
	for i, c := range contenders {
		r := run{
			medianOf(runs[i], func(r run) float64 { return r.perSecond }),
			medianOf(runs[i], func(r run) time.Duration { return r.median }),
			medianOf(runs[i], func(r run) time.Duration { return r.p99 }),
		}
		if i == 0 {
			first = r
		}
		report(b, "%-13s %5.0f/s (%.2fx)  median %6.2f ms (%.2fx)  p99 %6.2f ms (%.2fx)", c.name, r.perSecond, r.perSecond/first.perSecond,
			ms(r.median), ms(r.median)/ms(first.median), ms(r.p99), ms(r.p99)/ms(first.p99))
	}
}

func medianOf[T any, N float64 | time.Duration](samples []T, of func(T) N) N {
	values := make([]N, len(samples))
	for i, sample := range samples {
		values[i] = of(sample)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// report prints at once, as b.Log would cut a long result short.
func report(b *testing.B, format string, args ...any) {
	b.ReportMetric(0, "ns/op")
	fmt.Printf("%-28s %s\n", strings.TrimPrefix(b.Name(), "Benchmark"), fmt.Sprintf(format, args...))
}

// vaultPeer is Vault, set up for its nearest work: verify a JWT, decide, and issue and audit a token. The JWT is signed
// with the same kind of key as our proofs.
type vaultPeer struct {
	b    *testing.B
	addr string
	key  *tokens.Key
}

func startVault(b *testing.B) vaultPeer {
	v := testenv.StartVault(b, testenv.VaultOnDisk)
	key, err := tokens.NewKey()
	check(b, err)
	var set jose.JSONWebKeySet
	check(b, json.Unmarshal(key.JWKS(), &set))
	der, err := x509.MarshalPKIXPublicKey(set.Keys[0].Key)
	check(b, err)
	v.Call(b, http.MethodPost, "sys/auth/jwt", map[string]any{"type": "jwt"})
	v.Call(b, http.MethodPost, "auth/jwt/config", map[string]any{
		"jwt_validation_pubkeys": []string{string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))},
		"jwt_supported_algs":     []string{"ES256", "EdDSA"},
	})
	for _, tokenType := range []string{"service", "batch"} {
		v.Call(b, http.MethodPost, "auth/jwt/role/"+tokenType, map[string]any{
			"role_type": "jwt", "user_claim": "sub", "bound_audiences": []string{"vault"},
			"token_type": tokenType, "token_ttl": "1h", "token_policies": []string{"agent"},
		})
	}
	return vaultPeer{b, strings.TrimPrefix(v.Addr, "http://"), key}
}

// logins are for a token of that type. Vault stores a service token. A batch token it does not, and cannot revoke singly.
func (v vaultPeer) logins(tokenType string, n int) contender {
	return contender{name: "Vault " + tokenType, addrs: []string{v.addr}, n: n, requests: func(n int) [][]byte {
		jwt, err := client.Signer{Key: v.key, Issuer: "https://corp.example.com", Audience: "vault"}.Token("alice")
		check(v.b, err)
		return slices.Repeat([][]byte{post("/v1/auth/jwt/login", "", `{"role":"`+tokenType+`","jwt":"`+jwt.Reveal()+`"}`)}, n)
	}}
}

func revokeSelf(login []byte) []byte {
	return post("/v1/auth/token/revoke-self", "X-Vault-Token: "+member(login, "client_token")+"\r\n", "")
}

func (c contender) followedBy(then followUp) contender {
	c.then = then
	return c
}

// serve runs the real binary for a site, on the site's address or another.
func serve(b *testing.B, site *servertest.Site, addr string) *testenv.Process {
	return serveWith(b, testenv.Build(b, "./cmd/issuer"), site, addr)
}

func serveWith(b *testing.B, program string, site *servertest.Site, addr string) *testenv.Process {
	p := testenv.Start(b, exec.Command(program, "serve", "--config", site.ConfigPath, "--listen", addr), syscall.SIGTERM) //nolint:gosec // Our own binary.
	testenv.Eventually(b, "the issuer", func() error {
		resp, err := http.Get("http://" + addr + "/readyz")
		if err == nil {
			if err = resp.Body.Close(); resp.StatusCode != http.StatusOK {
				err = fmt.Errorf("readyz: %s", resp.Status)
			}
		}
		return err
	})
	return p
}

func mailSite(b *testing.B, settings, policy string) *servertest.Site {
	return servertest.New(b, servertest.Options{YAML: settings + noLimits + servertest.Mail, Policy: policy})
}

func postgresStore(b *testing.B) string {
	return "store: " + testenv.StartPostgres(b, "fsync=on").URL("postgres") + "\n"
}

func postgresSite(b *testing.B) *servertest.Site { return mailSite(b, postgresStore(b), readPolicy) }

func ours(b *testing.B, name string, site *servertest.Site, n int, addrs ...string) contender {
	return exchangesBy(b, name, openTurns(b, site, "fleet:mailbot", 32), n, addrs...)
}

func exchangesBy(b *testing.B, name string, holders []holder, n int, addrs ...string) contender {
	return contender{name: name, addrs: addrs, n: n, requests: func(n int) [][]byte { return exchanges(b, holders, n, readThread, "15m") }}
}

// BenchmarkBesideVault gives each comparison new servers, so that none pays for what another stored.
func BenchmarkBesideVault(b *testing.B) {
	// versus has Vault meet the issuer on SQLite, with signed and with opaque tokens.
	versus := func(b *testing.B, connections int, vault contender, n int, then followUp) {
		contenders := []contender{vault}
		for _, opaque := range []bool{false, true} {
			yaml := strings.Replace(servertest.Mail, "type: token,", fmt.Sprintf("type: token, opaque: %t,", opaque), 1)
			site := servertest.New(b, servertest.Options{YAML: noLimits + yaml, Policy: readPolicy})
			serve(b, site, site.Addr)
			contenders = append(contenders, ours(b, fmt.Sprint("opaque=", opaque), site, n, site.Addr).followedBy(then))
		}
		compare(b, connections, contenders...)
	}
	b.Run("service", func(b *testing.B) { versus(b, 32, startVault(b).logins("service", 2500), 10_000, nil) })
	b.Run("batch", func(b *testing.B) { versus(b, 32, startVault(b).logins("batch", 10_000), 10_000, nil) })
	b.Run("call", func(b *testing.B) {
		versus(b, 32, startVault(b).logins("service", 1000).followedBy(revokeSelf), 6000, release)
	})
	b.Run("alone", func(b *testing.B) { versus(b, 1, startVault(b).logins("service", 300), 1500, nil) })
}

func BenchmarkOnPostgres(b *testing.B) {
	b.Run("service", func(b *testing.B) {
		site := postgresSite(b)
		contenders := []contender{startVault(b).logins("service", 2500)}
		var addrs []string
		for _, addr := range []string{site.Addr, testenv.FreeAddr(b), testenv.FreeAddr(b)} {
			serve(b, site, addr)
			addrs = append(addrs, addr)
			contenders = append(contenders, ours(b, fmt.Sprint("replicas=", len(addrs)), site, 8000, addrs...))
		}
		compare(b, 32, contenders...)
	})
	// Only one agent's transactions share a commit, so this is the worst case.
	b.Run("agents", func(b *testing.B) {
		site := postgresSite(b)
		serve(b, site, site.Addr)
		var holders []holder
		for n := range 32 {
			holders = append(holders, openTurns(b, site, fmt.Sprint("fleet:bot", n), 1)...)
		}
		compare(b, 32, startVault(b).logins("service", 2500), exchangesBy(b, "32 agents", holders, 4000, site.Addr))
	})
	b.Run("call", func(b *testing.B) {
		site := postgresSite(b)
		serve(b, site, site.Addr)
		compare(b, 32, startVault(b).logins("service", 1000).followedBy(revokeSelf), ours(b, "issuer", site, 5000, site.Addr).followedBy(release))
	})
}
