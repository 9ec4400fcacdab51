package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/internal/test/awstest"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// BenchmarkOverhead mints by turns through the issuer, and with the same backend's
// code called directly.
func BenchmarkOverhead(b *testing.B) {
	b.Run("vault", func(b *testing.B) {
		stack := vaulttest.StartOn(b, testenv.StartPostgres(b, "fsync=on"), testenv.StartVault(b, testenv.VaultOnDisk))
		overhead(b, stack.BackendYAML, "db", "{role: "+vaulttest.Role+"}")
	})
	b.Run("sts", func(b *testing.B) {
		sts := awstest.Start(b, awstest.Options{})
		overhead(b, fmt.Sprintf("{name: aws, type: aws, region: eu-west-1, endpoint: %q, credentials_file: %q}", sts.URL, sts.CredentialsFile),
			"aws", `{role_arn: "`+awstest.RoleARN+`", allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/a"]}]}`)
	})
	b.Run("github", func(b *testing.B) {
		_, backend := githubtest.New(b, githubtest.Options{})
		overhead(b, backend, "github", "{repositories: [acme/api], permissions: {issues: read}}")
	})
}

func overhead(b *testing.B, backend, name, grant string) {
	const mints = 300
	site := servertest.New(b, servertest.Options{YAML: fmt.Sprintf("backends: [%s]\nactions: [{name: mint, backend: %s, grant: %s}]\n", backend, name, grant)})
	serve(b, site, site.Addr)
	cfg, err := site.Load()
	check(b, err)
	direct, err := cfg.Backends[0].Driver.Open(context.Background(), backendtest.Env(b, time.Now))
	check(b, err)
	defer direct.Close()
	subject := backendtest.Subject{Grant: cfg.Actions[0].Grant}

	var alone, through []time.Duration
	send := sender(dial(b, site.Addr))
	for _, request := range exchanges(b, openTurns(b, site, "fleet:mailbot", 1), mints, `{"type":"mint"}`, "") {
		start := time.Now()
		subject.Issue(b, direct)
		between := time.Now()
		_, err := send(request)
		check(b, err)
		alone, through = append(alone, between.Sub(start)), append(through, time.Since(between))
	}
	base, ours := medianOf(alone, ms), medianOf(through, ms)
	report(b, "direct %.2f ms  through the issuer %.2f ms  added %.2f ms", base, ours, ours-base)
}
