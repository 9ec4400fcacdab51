package httpapi_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func revoke(a *apitest.API, body object) apitest.Reply {
	body["reason"] = "a drill"
	return a.Do(a.Root(), post, "/v1/admin/revocations", body)
}

func sessionOf(a *apitest.API, principal, agent string) apitest.Reply {
	return a.Do(holder{Key: a.NewKey()}, post, "/v1/sessions", a.SessionBody(object{"principal_token": a.JWT(principal), "agent_token": a.JWT(agent)}))
}

func TestOnlyAdminsReachAdminRoutes(t *testing.T) {
	a := start(t, servertest.Options{YAML: `admins: ["group:ops:sre"]` + "\n" + servertest.Mail})
	for _, route := range []string{"GET sessions", "GET leases", "GET audit", "GET blocks", "DELETE blocks/b1", "POST revocations", "GET accounts", "POST disconnections"} {
		method, path, _ := strings.Cut(route, " ")
		path = "/v1/admin/" + path
		a.Do(nobody, method, path, nil).Refused(401, "invalid_token")
		a.Do(holder{Token: a.JWT("corp:alice", "sre")}, method, path, nil).Refused(401, "invalid_token")
		a.Do(holder{Token: a.JWT("ops:intern")}, method, path, nil).Refused(403, "forbidden")
		if got := a.Do(holder{Token: a.JWT("ops:dana", "sre")}, method, path, nil); !slices.Contains([]int{200, 400, 404}, got.Status) {
			t.Errorf("%s: %s", route, got.Body)
		}
	}
}

func TestARevocationHitsItsTargetAndNoOther(t *testing.T) {
	a := start(t, servertest.Options{})
	sibling := a.Exchange(a.OpenTurn(a.OpenSession(nil), nil), read42)
	for _, target := range []string{"lease", "session", "principal", "agent"} {
		names := object{"principal": "corp:of-" + target, "agent": "fleet:of-" + target}
		turn := a.OpenTurn(a.OpenSession(object{"principal_token": a.JWT("corp:of-" + target), "agent_token": a.JWT("fleet:of-" + target)}), nil)
		lease := a.Exchange(turn, read42)
		names["lease"], names["session"] = lease.Text("lease_id"), turn.Session
		revoke(a, object{target: names[target]}).Want(200).Has("leases.#", "1", "leases.0.end_reason", "revoked")
		wantAlive(t, a, sibling, lease)
		if again := a.Exchange(turn, read42); target == "lease" {
			again.Want(200)
		} else {
			again.Refused(400, "session_ended", "revoked")
		}
	}
	revoke(a, object{"all": true}).Want(200).Has("sessions_ended", "2", "block", "")
	wantAlive(t, a, a.Exchange(a.OpenTurn(a.OpenSession(nil), nil), read42), sibling)
	a.Do(a.Root(), get, "/v1/admin/audit?event=admin.revoked", nil).Has("records.#", "5", "records.0.by", "ops:root", "records.0.detail", "a drill")
}

func TestBlocks(t *testing.T) {
	onBothStores(t, func(t *testing.T, a *apitest.API) {
		session := a.OpenSession(nil)
		got := revoke(a, object{"agent": "fleet:mailbot"}).Want(200)
		from, _ := time.Parse(time.RFC3339, got.Text("block.created_at"))
		got.Has("block.expires_at", from.Add(time.Hour).Format(time.RFC3339Nano))
		sessionOf(a, "corp:bob", "fleet:mailbot").Refused(403, "blocked", "fleet:mailbot")
		other := a.OpenTurn(a.OpenSession(object{"agent_token": a.JWT("fleet:other")}), nil)
		openChild(a, other, "fleet:mailbot").Refused(403, "blocked")

		lift := func(r apitest.Reply) apitest.Reply {
			return a.Do(a.Root(), http.MethodDelete, "/v1/admin/blocks/"+r.Text("block.id"), nil)
		}
		lift(got).Want(204)
		lift(got).Refused(404, "not_found")
		sessionOf(a, "corp:bob", "fleet:mailbot").Want(201)
		a.Do(session, post, session.Path("/turns"), nil).Refused(409, "session_ended")

		revoke(a, object{"principal": "corp:bob", "block": "0s"}).Want(200).Has("block", "")
		sessionOf(a, "corp:bob", "fleet:mailbot").Want(201)

		revoke(a, object{"principal": "corp:alcie"}).Refused(404, "not_found", "never had a session")
		revoke(a, object{"session": session.Session[:8]}).Refused(404, "not_found")
		sessionOf(a, "corp:alcie", "fleet:mailbot").Want(201)
		revoke(a, object{"principal": "corp:new", "force": true, "block": "2562047h"}).Want(200).Has("sessions_ended", "0")
		sessionOf(a, "corp:new", "fleet:mailbot").Refused(403, "blocked")

		everyone := revoke(a, object{"all": true, "block": "5m"}).Has("block.all", "true")
		sessionOf(a, "corp:carol", "fleet:third").Refused(403, "blocked", "all new sessions")
		lift(everyone).Want(204)
		sessionOf(a, "corp:carol", "fleet:third").Want(201)
	})
}

func TestListingsFilterAndPage(t *testing.T) {
	onBothStores(t, func(t *testing.T, a *apitest.API) {
		first := a.OpenSession(nil)
		turn := a.OpenTurn(first, nil)
		lease := a.Exchange(turn, read42)
		a.Exchange(turn, read43).Want(200)
		a.Release(lease).Want(200)
		a.Exchange(a.OpenTurn(a.OpenSession(object{"principal_token": a.JWT("corp:bob"), "agent_token": a.JWT("fleet:other")}), nil), contacts).Want(200)
		sessionOf(a, "corp:carol", "fleet:other").Want(201)
		for _, name := range []string{"corp:carol", "corp:dan", "corp:eve"} {
			revoke(a, object{"principal": name, "force": true}).Want(200)
		}
		for query, want := range map[string]int{
			"sessions?": 3, "sessions?state=active": 2, "sessions?state=ended": 1, "sessions?agent=fleet:other": 2,
			"sessions?agent=fleet:other&principal=corp:bob": 1, "sessions?action=contacts.read": 1, "sessions?principal=corp:%25": 0,
			"leases?": 3, "leases?state=active": 2, "leases?state=ended,revoking": 1, "leases?session=" + first.Session: 2,
			"leases?principal=corp:bob": 1, "leases?agent=fleet:mailbot": 2, "leases?action=thread.read": 2, "leases?backend=db": 0,
			"leases?session=%25": 0, "leases?session=" + first.Session[:3]: 0,
			"blocks?": 3, "blocks?principal=corp:dan": 1, "blocks?agent=fleet:other": 0,
			"audit?event=lease.issued": 3, "audit?event=lease.issued&agent=fleet:other": 1, "audit?event=lease.issued&action=thread.read": 2,
			"audit?lease=" + lease.Text("lease_id"): 3, "audit?principal=corp:bob": 3, "audit?event=turn.opened&session=" + first.Session: 1,
			"audit?event=lease.issued&since=1h": 3, "audit?until=1h": 0, "audit?since=9999-01-01T00:00:00Z": 0,
			"audit?event=lease.issued&until=9999-01-01T00:00:00Z": 3,
		} {
			whole, paged := list(a, query), list(a, query+"&limit=1")
			if len(whole) != want || !slices.Equal(whole, paged) {
				t.Errorf("%s gave %v, and in pages %v; want %d", query, whole, paged, want)
			}
		}
		a.Do(a.Root(), get, "/v1/admin/audit?event=denid", nil).Want(400).Has("reason", "invalid_request")
		a.Do(a.Root(), get, "/v1/admin/audit?limit=1", nil).Has("records.0.principal", "corp:eve")
	})
}

// list follows a listing to its last page, and returns the ids.
func list(a *apitest.API, query string) (ids []string) {
	kind, _, _ := strings.Cut(query, "?")
	member := map[string]string{"sessions": "sessions.?.session_id", "leases": "leases.?.lease_id", "blocks": "blocks.?.id", "audit": "records.?.id"}[kind]
	for cursor := ""; len(ids) < 100; {
		page := a.Do(a.Root(), get, "/v1/admin/"+query+cursor, nil).Want(200)
		for i := 0; ; i++ {
			id := page.Text(strings.Replace(member, "?", strconv.Itoa(i), 1))
			if id == "" {
				break
			}
			ids = append(ids, id)
		}
		if cursor = "&cursor=" + page.Text("next"); page.Text("next") == "" {
			break
		}
	}
	return ids
}
