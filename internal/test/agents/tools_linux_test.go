package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const cloudActions = `
  - {name: reports.read, backend: s3, grant: {allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/2026/*"]}]}}
  - {name: repo.read, backend: github, args: [{name: repo, type: repo}], grant: {repositories: ["{repo}"], permissions: {contents: read}}}
  - {name: repo.write, backend: github, args: [{name: repo, type: repo}], grant: {repositories: ["{repo}"], permissions: {contents: write}}}
`

const cloudTools = `tools:
  aws: {action: reports.read, lease: command}
  git: {action: repo.read, args: {repo: "{repo}"}, lease: command, also: [{action: repo.write, args: {repo: "{repo}"}, when: '\bpush\b'}]}
`

// take copies a file of the test's into the person's home, and returns its path there.
func (l *laptop) take(path, name string) string {
	text, err := os.ReadFile(filepath.Clean(path))
	expect.OK(l.t, err)
	l.write(name, string(text))
	return filepath.Join(l.home, name)
}

func TestGitAndAWSWithTheNetworkLimited(t *testing.T) {
	forBoth(t, func(t *testing.T, l *laptop, a agent) {
		s3 := testenv.StartMinIO(t)
		s3.MakeBucket(t, "reports")
		s3.PutObject(t, "reports", "2026/q1.csv", "first quarter")
		s3.PutObject(t, "reports", "2025/q1.csv", "last year")
		hub, github := githubtest.New(t, githubtest.Options{Enterprise: true, TLS: true})
		roots := l.take(hub.CAFile, "roots.pem")
		github = strings.NewReplacer(hub.KeyFile, l.take(hub.KeyFile, configDir+"app.pem"), hub.CAFile, roots).Replace(github)
		backends := fmt.Sprintf("\n  - %s\n  - {name: s3, type: aws, dialect: minio, endpoint: %q, credentials_file: %q}\n", github, s3.URL, l.take(s3.CredentialsFile, configDir+"aws"))
		l.write(configDir+"issuer.yaml", strings.NewReplacer("\nbackends:\n", "\nbackends:"+backends, "\nactions:\n", "\nactions:"+cloudActions).Replace(l.read(configDir+"issuer.yaml")))
		l.write(configDir+"policy.cedar", "permit (principal, action, resource);")
		l.write(configDir+"tools.yaml", cloudTools+"agents:\n  "+a.name+": {allow_hosts: [docs.example.com]}\n")
		l.env = append(l.env, "GIT_SSL_CAINFO="+roots)
		l.sh("git config --global user.name Alice; git config --global user.email alice@example.com")

		w := l.open(a, "")
		w.say(l.model.commands("tools",
			"aws s3 cp s3://reports/2026/q1.csv -",
			"aws s3 cp s3://reports/2025/q1.csv -",
			"git clone "+hub.CloneURL("acme/api")+" && git -C api commit --allow-empty -m Pushed && git -C api push && echo pushed",
			"git -C api commit --allow-empty -m Refused; ISSUER_ACTION=repo.read git -C api push",
			"touch waiting; until test -e looked; do sleep 0.1; done",
		))
		l.read("project/waiting")
		testenv.Eventually(t, "the end of git's tokens, within the turn", func() error {
			if live := hub.Live(); live != 0 {
				return fmt.Errorf("%d are live", live)
			}
			return nil
		})
		l.write("project/looked", "")
		l.model.wantResults("tools", "first quarter", "403", "pushed", "403")
		log := l.sh("issuer admin audit --json")
		for _, want := range []string{"git -C api push", "repo.write", "aws s3 cp", a.loggedID("tools", 2)} {
			if !strings.Contains(log, want) {
				t.Errorf("the audit log lacks %s: %s", want, log)
			}
		}
	})
}
