package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestAThiefUsesUpNeitherTheAgentsRateNorTheAuditLog(t *testing.T) {
	const call, batch, enough, most = `{"type":"contacts.read"}`, 20, 200, 5000
	a := apitest.Start(t, servertest.Options{YAML: "limits: {requests_per_second: 3}\n" + servertest.Mail})
	session := a.OpenSession(nil)
	turn := a.OpenTurn(session, nil)
	stolen := turn.With(a.NewKey())
	for range batch {
		a.Exchange(stolen, call).Has("reason", "invalid_dpop_proof")
	}
	a.Exchange(turn, call).Want(http.StatusOK)

	// The slower the machine, the more requests it takes to outrun the allowance for misuse.
	sent, limited := batch, 0
	for ; limited < enough && sent < most; sent += batch {
		statuses := make(chan int)
		for range batch {
			go func() { statuses <- a.Do(stolen, http.MethodPost, stolen.Path("/turns/1/end"), nil).Status }()
		}
		for range batch {
			if <-statuses == http.StatusTooManyRequests {
				limited++
			}
		}
	}
	if limited < enough {
		t.Errorf("only %d of the thief's %d requests were limited", limited, sent)
	}
	a.Do(session, http.MethodPost, session.Path("/complete"), nil).Want(http.StatusOK)

	// Stopping writes the last summary.
	a.Stop()
	a.Start(t)
	var log api.Audit
	a.Admin(t, http.MethodGet, "/v1/admin/audit?event=denied&limit=1000", nil, &log)
	var single, counted, summaries int
	for _, r := range log.Records {
		if r.Count == 0 {
			single++
		} else {
			counted, summaries = counted+r.Count, summaries+1
		}
	}
	if single != sent-limited || counted != limited || summaries > counted/10 {
		t.Errorf("%d of %d requests were limited; the log has %d records, and %d summaries of %d more", limited, sent, single, summaries, counted)
	}
}
