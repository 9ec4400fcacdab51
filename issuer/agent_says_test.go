package issuer

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestObviousSecretsLeaveACommand(t *testing.T) {
	const long = "S3cr3tS3cr3tS3cr3tS3"
	for command, want := range map[string]string{ //nolint:gosec // Made up for the test.
		"curl -H 'Authorization: DPoP eyJhbGciOiJFUzI1NiJ9.eyJzdWIi.c2ln' x": "curl -H 'Authorization: DPoP [redacted]' x",
		`curl -H "Authorization: abc" -H 'X-Api-Key: abc' x`:                 `curl -H "Authorization: [redacted]" -H 'X-Api-Key: [redacted]' x`,
		`curl -d '{"password": "a b", "token":"c", "n": 1}'`:                 `curl -d '{"password": [redacted], "token":[redacted], "n": 1}'`,
		"curl -s -u ann:abc 'https://example.com/?access_token=abc&n=1'":     "curl -s -u ann:[redacted] 'https://example.com/?access_token=[redacted]&n=1'",
		"echo eyJhbGciOiJFUzI1NiJ9.eyJzd…":                                   "echo [redacted]…",
		"echo ghs_" + long + " hvs." + long:                                  "echo [redacted] [redacted]",
		"psql postgres://ann:a@b@db.example.com/shop":                        "psql postgres://ann:[redacted]@db.example.com/shop",
		"PGPASSWORD='a b' AWS_SECRET_ACCESS_KEY=a/b psql; ls":                "PGPASSWORD=[redacted] AWS_SECRET_ACCESS_KEY=[redacted] psql; ls",
		`psql -c "ALTER ROLE ann PASSWORD 'abc'"`:                            `psql -c "ALTER ROLE ann PASSWORD [redacted]"`,
		"mysql -u ann -pabc shop":                                            "mysql -u ann -p[redacted] shop",
		`psql -c 'ALTER ROLE ann PASSWORD '\''abc'\'''`:                      `psql -c 'ALTER ROLE ann PASSWORD [redacted]\'''`,
		`sh -c "PGPASSWORD=\"a b\" psql"`:                                    `sh -c "PGPASSWORD=[redacted] psql"`,
		"psql postgres://ann:12cut":                                          "psql postgres://ann:[redacted]",
		"tool --client-secret abc --password 'cut of":                        "tool --client-secret [redacted] --password [redacted]",
		"aws configure set aws_secret_access_key abc":                        "aws configure set aws_secret_access_key [redacted]",
		"echo '-----BEGIN EC PRIVATE KEY-----\nMHcC":                         "echo '[redacted]",
	} {
		if got := redact(command); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	for _, command := range []string{
		`psql -p 5432 -c "SELECT token, password FROM users WHERE id = 7"`,
		"git push git@example.com:acme/api.git task-force-for-the-long-weekend",
		"curl https://example.com:8443/users/ann@example.com",
		"aws secretsmanager get-secret-value --secret-id shop",
		"curl http://example.com:8080",
		"mysql -p --port 3306 shop",
	} {
		if got := redact(command); got != command {
			t.Errorf("%s became %s", command, got)
		}
	}
}

func FuzzRedact(f *testing.F) {
	f.Add("token='", "é")
	f.Add("://a:", "@")
	f.Fuzz(func(t *testing.T, before, after string) {
		const claims = "eyJzdWIiOiJjb3JwOmFsaWNlIn0"
		got := redact(before + " eyJhbGciOiJFUzI1NiJ9." + claims + ".c2ln " + after)
		if strings.Contains(got, claims) && !strings.Contains(before+after, claims) {
			t.Errorf("the token is left in %q", got)
		}
		if utf8.ValidString(before) && utf8.ValidString(after) && !utf8.ValidString(got) {
			t.Errorf("%q is not UTF-8", got)
		}
	})
}
