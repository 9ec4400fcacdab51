package harness_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	smallFiles = 100
	download   = "aws s3 cp --quiet --recursive s3://reports/2026 out"
)

// awsUser has the real aws CLI, and a running issuer in front of MinIO.
type awsUser struct {
	*user
	minio *testenv.MinIO
	// run starts a script under issuer run. There $AWS is the CLI without its shim, which gets keys as an SDK does.
	run string
}

func newAWSUser(t testing.TB, ttl string, files int) awsUser {
	m := testenv.StartMinIO(t)
	m.MakeBucket(t, "reports")
	for i := range files {
		m.PutObject(t, "reports", fmt.Sprintf("2026/%d.csv", i), "a row\n")
	}
	bin := filepath.Dir(testenv.AWSCLI(t))
	u := newUser(t, toolSite(t, fmt.Sprintf("{name: s3, type: aws, dialect: minio, endpoint: %q, credentials_file: %q}", m.URL, m.CredentialsFile), `
  - name: reports.read
    backend: s3
    ttl: `+ttl+`
    args: [{name: folder, type: path}]
    grant:
      allow:
        - {actions: ["s3:GetObject", "s3:PutObject"], resources: ["arn:aws:s3:::reports/{folder}/*"]}
        - {actions: ["s3:ListBucket"], resources: ["arn:aws:s3:::reports"]}
`, "aws"), bin)
	u.env = append(u.env, "AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL="+m.URL, "AWS_REGION=us-east-1", "AWS="+bin+"/aws")
	u.site.Start(t)
	return awsUser{u, m, "$RUN --url " + u.site.URL + " --env AWS_ENDPOINT_URL --env AWS_REGION --env AWS" + readable(t, bin) + "sh -ec "}
}

// records counts an event in the audit log.
func (u awsUser) records(event audit.Event) int {
	var page json.RawMessage
	if status := u.site.Admin(u.t, http.MethodGet, "/v1/admin/audit?limit=1000", nil, &page); status != http.StatusOK {
		u.t.Fatalf("reading the audit log: %d", status)
	}
	return strings.Count(string(page), `"`+string(event)+`"`)
}

func TestManyAWSRequestsShareAFetch(t *testing.T) {
	t.Parallel()
	u := newAWSUser(t, "5m", smallFiles)
	start := time.Now()
	u.sh(0, u.run+"'"+download+"'; cat out/* | wc -l", fmt.Sprint(smallFiles))
	// Each start of the helper is one repeat, and is cached for over a second. So the bound holds at any speed.
	most := int(time.Since(start).Seconds()) + 1
	if leases, repeats := u.records(audit.LeaseIssued), u.records(audit.LeaseRepeated); leases != 1 || repeats > most {
		t.Errorf("%d files took %d leases and %d repeats; want 1, and at most %d", smallFiles, leases, repeats, most)
	}
}

// uploadAfter is a script in which one aws process gets keys, waits for a command, and then makes its request. The
// input is more than a pipe holds, so the command starts only once the process is reading.
func uploadAfter(command string) string {
	return "'{ head -c 2000000 /dev/zero; " + command + "; } | $AWS s3 cp - s3://reports/2026/new'"
}

func TestAnAWSCommandThatOutlivesItsLeaseGetsAnother(t *testing.T) {
	t.Parallel()
	u := newAWSUser(t, "10s", 0)
	u.sh(0, u.run+uploadAfter("sleep 11")) // MinIO's clock is the real one.
	if leases := u.records(audit.LeaseIssued); leases < 2 {
		t.Errorf("%d leases were issued", leases)
	}
}

func TestAnAWSCommandThatOutlivesItsTurn(t *testing.T) {
	t.Parallel()
	u := newAWSUser(t, "5m", 0)
	// The fetch leaves the cache as fresh as it can be.
	const fire = `issuer helper aws >/dev/null; echo "{\"hook_event_name\": \"%s\"}" | issuer hook`
	u.sh(0, u.run+uploadAfter(fmt.Sprintf(fire, "UserPromptSubmit")))
	if leases := u.records(audit.LeaseIssued); leases != 2 {
		t.Errorf("two turns took %d leases", leases)
	}
	u.sh(0, u.run+uploadAfter(fmt.Sprintf(fire, "Stop")))
	if leases := u.records(audit.LeaseIssued); leases != 4 {
		t.Errorf("after a stop, the count is %d", leases)
	}
}

func TestAnSDKKeepsOneLeaseUntilItsProgramExits(t *testing.T) {
	t.Parallel()
	u := newAWSUser(t, "5m", 3)
	u.site.Write(t, "tools.yaml", "tools:\n  aws: {action: reports.read, args: {folder: '2026'}, lease: command}\n")
	j := u.start(u.run + "'$" + strings.Replace(download, "aws", "AWS", 1) + "; " + download + "; echo done; exec cat'")
	if got := j.line(); !strings.Contains(got, "valid until") || j.line() != "done" {
		t.Fatal(got)
	}
	testenv.Eventually(t, "both releases", func() error {
		if leases, released := u.records(audit.LeaseIssued), u.records(audit.LeaseReleased); leases != 2 || released != 2 {
			return fmt.Errorf("%d leases, of which %d are released", leases, released)
		}
		return nil
	})
}

func TestCachedAWSKeysAreHiddenFromExec(t *testing.T) {
	t.Parallel()
	u := newAWSUser(t, "5m", 0)
	const fetch, read = "issuer helper aws >/dev/null; ", "grep -o SecretAccessKey $ISSUER_BROKER/aws-keys"
	u.sh(0, u.run+"'"+fetch+read+"'", "SecretAccessKey")
	u.sh(2, u.run+"'"+fetch+"issuer exec --action reports.read --arg folder=2026 --read $ISSUER_BROKER/.. "+read+"'", "Permission denied")
}

// BenchmarkAWSDownload reports the CPU time of the CLI, the run and the issuer together, without MinIO's.
func BenchmarkAWSDownload(b *testing.B) {
	cpu := func() (total time.Duration) {
		for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
			var usage syscall.Rusage
			expect.OK(b, syscall.Getrusage(who, &usage))
			total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		}
		return total
	}
	for _, keys := range []string{"static", "run"} {
		b.Run(keys, func(b *testing.B) {
			u := newAWSUser(b, "5m", smallFiles)
			script := u.run + "'" + download + "'"
			if keys == "static" {
				u.env, script = append(u.env, "AWS_ACCESS_KEY_ID="+u.minio.AccessKey, "AWS_SECRET_ACCESS_KEY="+u.minio.SecretKey), download
			}
			before := cpu()
			for b.Loop() {
				u.sh(0, script)
			}
			b.ReportMetric(float64((cpu()-before).Milliseconds())/float64(b.N), "cpu-ms/op")
			b.ReportMetric(float64(u.records(audit.LeaseRepeated))/float64(b.N), "repeats/op")
		})
	}
}
