package servertest

import (
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// StartProcess serves the site from the built program, which can be killed and measured. It gets stop when the test ends.
func (s *Site) StartProcess(t testing.TB, stop os.Signal) *testenv.Process {
	return s.StartProgram(t, testenv.Build(t, "./cmd/issuer"), stop)
}

// StartProgram is StartProcess for any build of the issuer, such as an earlier release's.
func (s *Site) StartProgram(t testing.TB, program string, stop os.Signal) *testenv.Process {
	issuer := testenv.Start(t, exec.Command(program, "serve", "--config", s.ConfigPath), stop) //nolint:gosec // The test's own.
	testenv.Eventually(t, "the issuer listens", func() error {
		reply, err := http.Get(s.URL + "/healthz")
		if err != nil {
			return err
		}
		return reply.Body.Close()
	})
	return issuer
}
