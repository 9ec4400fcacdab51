package issuer

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.steps": "60"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// model is the life cycle written the slow and obvious way: it keeps every session,
// turn and lease, and works each answer out from all of them.
type model struct {
	*world
	sessions []*modelSession
	turns    []*modelTurn
	leases   []*modelLease
	denials  int
}

type modelSession struct {
	token      binding.Token
	parent     *modelTurn
	limit      int
	lastActive time.Time
	ended      bool
}

type modelTurn struct {
	token   binding.Token
	session *modelSession
	limit   int
	ended   bool
}

type modelLease struct {
	*Issued
	turn           *modelTurn
	action, callID string
	stopAt         time.Time
}

const unlimited = -1

var labelOf = map[string]string{"web": "untrusted", "files": "private"}

// limitsOf allows everything, but only so many sends.
func limitsOf(sends int) binding.Limits {
	if sends == unlimited {
		return nil
	}
	return binding.Limits{{Type: "web"}, {Type: "files"}, {Type: "send", MaxCalls: &sends}}
}

// chain is a turn and those above it.
func (t *modelTurn) chain() []*modelTurn {
	if t == nil {
		return nil
	}
	return append([]*modelTurn{t}, t.session.parent.chain()...)
}

func (l *modelLease) under(s *modelSession) bool {
	return slices.ContainsFunc(l.turn.chain(), func(t *modelTurn) bool { return t.session == s })
}

func (l *modelLease) alive() bool { return time.Now().Before(l.stopAt) }

func (l *modelLease) stop() {
	if l.alive() {
		l.stopAt = time.Now()
	}
}

func (m *model) endTurn(t *modelTurn) {
	t.ended = true
	for _, l := range m.leases {
		if l.turn == t {
			l.stop()
		}
	}
	for _, s := range m.sessions {
		if s.parent == t {
			m.endSession(s)
		}
	}
}

func (m *model) endTurnsOf(s *modelSession) {
	for _, t := range m.turns {
		if t.session == s {
			m.endTurn(t)
		}
	}
}

func (m *model) endSession(s *modelSession) {
	s.ended = true
	m.endTurnsOf(s)
}

func (m *model) touch(s *modelSession) {
	s.lastActive = time.Now()
	if s.parent != nil {
		m.touch(s.parent.session)
	}
}

// enter is the answer to any request with the turn's token, before its own merits.
func (m *model) enter(t *modelTurn) refusal.Reason {
	switch {
	case t.session.ended:
		return refusal.SessionEnded
	case t.ended:
		return refusal.TurnEnded
	}
	m.touch(t.session)
	return ""
}

func (m *model) expect(want refusal.Reason, err error) bool {
	m.t.Helper()
	if m.refused(want, err); want != "" {
		m.denials++
	}
	return want == ""
}

func (m *model) decide(t *modelTurn, action string) refusal.Reason {
	chain := t.chain()
	for _, above := range chain {
		var inSession, inTurn int
		for _, l := range m.leases {
			if l.action == "send" && l.under(above.session) {
				inSession++
			}
			if l.action == "send" && slices.Contains(l.turn.chain(), above) {
				inTurn++
			}
		}
		if action == "send" && (inSession == above.session.limit || inTurn == above.limit) {
			return refusal.BudgetSpent
		}
	}
	seen, sending := map[string]bool{labelOf[action]: true}, false
	for _, l := range m.leases {
		if l.under(chain[len(chain)-1].session) {
			seen[labelOf[l.action]] = true
			sending = sending || l.action == "send" && l.alive()
		}
	}
	switch leak := seen["untrusted"] && seen["private"]; {
	case leak && action == "send":
		return refusal.PolicyDenied
	case leak && sending:
		return refusal.ConflictingLease
	}
	return ""
}

// pick favours the newest, which are likelier to be live.
func pick[T any](t *rapid.T, from []T) T {
	if len(from) == 0 {
		t.Skip("nothing to pick")
	}
	return from[len(from)-1-rapid.IntRange(0, min(len(from)-1, 3)).Draw(t, "back")]
}

func (m *model) exchange(t *rapid.T) {
	turn := pick(t, m.turns)
	action := rapid.SampledFrom([]string{"send", "web", "files"}).Draw(t, "action")
	callID := fmt.Sprint(rapid.IntRange(0, 5).Draw(t, "call"))
	fails := rapid.IntRange(0, 7).Draw(t, "luck") == 7
	m.db.set(func(s *service) {
		if s.onIssue = nil; fails {
			s.onIssue = down
		}
	})
	want := m.enter(turn)
	earlier := slices.IndexFunc(m.leases, func(l *modelLease) bool { return l.turn == turn && l.action == action && l.callID == callID })
	switch {
	case want != "":
	case earlier >= 0 && !m.leases[earlier].alive():
		want = refusal.AlreadyUsed
	case earlier < 0:
		want = m.decide(turn, action)
	}
	issued, err := m.Exchange(context.Background(), as(turn.token), askFor(action, callID))
	switch {
	case want == "" && earlier < 0 && fails:
		m.refused(refusal.BackendUnavailable, err)
	case !m.expect(want, err):
	case earlier >= 0:
		if issued.AccessToken.Reveal() != m.leases[earlier].AccessToken.Reveal() {
			t.Fatalf("a repeat got another credential")
		}
	default:
		m.leases = append(m.leases, &modelLease{issued, turn, action, callID, minTime(time.Now().Add(testTTL), turn.session.token.ExpiresAt)})
	}
}

func minTime(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }

func (m *model) openTurn(t *rapid.T, s *modelSession) {
	limit := rapid.IntRange(unlimited, 2).Draw(t, "intent")
	want := m.enter(&modelTurn{session: s})
	token, err := m.OpenTurn(context.Background(), as(s.token), s.token.Session, TurnRequest{Intent: limitsOf(limit)})
	if m.expect(want, err) {
		m.endTurnsOf(s)
		m.turns = append(m.turns, &modelTurn{token: token, session: s, limit: limit})
	}
}

func (m *model) openSession(t *rapid.T, parent *modelTurn) {
	s := &modelSession{parent: parent, limit: rapid.IntRange(unlimited, 3).Draw(t, "scope"), lastActive: time.Now()}
	agent := rapid.SampledFrom([]string{"fleet:a", "fleet:b"}).Draw(t, "agent")
	var want refusal.Reason
	var err error
	if parent == nil {
		s.token, err = m.tryOpen(agent, limitsOf(s.limit))
	} else {
		if want = m.enter(parent); want == "" && len(parent.chain()) > 2 {
			want = refusal.TooDeep
		}
		s.token, err = m.tryChild(parent.token, agent, limitsOf(s.limit))
	}
	if m.expect(want, err) {
		m.sessions = append(m.sessions, s)
		m.openTurn(t, s)
	}
}

func (m *model) wait(t *rapid.T) {
	for range rapid.SampledFrom([]int{1, 2, 4, 7}).Draw(t, "five seconds") {
		pass(5 * time.Second)
		for _, s := range m.sessions {
			busyUntil := s.lastActive
			for _, l := range m.leases {
				if l.under(s) && l.stopAt.After(busyUntil) {
					busyUntil = l.stopAt
				}
			}
			if !time.Now().Before(minTime(busyUntil.Add(testIdle), s.token.ExpiresAt)) {
				m.endSession(s)
			}
		}
	}
}

func (m *model) check(t *rapid.T) {
	pass(0)
	alive := 0
	for _, l := range m.leases {
		want := store.Ended
		if l.alive() {
			want = store.Active
			alive++
		}
		if stored := m.stored(l.Issued); m.db.works(l.Issued) != l.alive() || stored.State != want || (stored.Sealed == nil) == l.alive() {
			t.Fatalf("the lease of %s %s should be %s: it works: %v, and is %+v", l.action, l.callID, want, m.db.works(l.Issued), stored)
		}
	}
	if m.db.count() != alive {
		t.Fatalf("%d credentials work, and %d should", m.db.count(), alive)
	}
}

func TestTheLifeCycleFollowsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &model{world: newWorld(t)}
			defer m.remove()
			ctx := context.Background()
			m.openSession(t, nil)
			t.Repeat(map[string]func(*rapid.T){
				"": m.check, "exchange": m.exchange, "exchange 2": m.exchange, "exchange 3": m.exchange, "exchange 4": m.exchange,
				"open session": func(t *rapid.T) { m.openSession(t, nil) },
				"open child":   func(t *rapid.T) { m.openSession(t, pick(t, m.turns)) },
				"open turn":    func(t *rapid.T) { m.openTurn(t, pick(t, m.sessions)) },
				"wait":         m.wait,
				"release": func(t *rapid.T) {
					l := pick(t, m.leases)
					m.release(l.Issued)
					l.stop()
				},
				"stop something": func(t *rapid.T) {
					turn := pick(t, m.turns)
					switch rapid.IntRange(0, 3).Draw(t, "what") {
					case 0:
						_, err := m.EndTurn(ctx, as(turn.token), turn.token.Session, turn.token.Turn, time.Second)
						m.ok(err)
						m.endTurn(turn)
					case 1:
						m.complete(turn.session.token)
						m.endSession(turn.session)
					case 2:
						agent := turn.token.Agents[0]
						_, err := m.Revoke(ctx, Revocation{Target: Target{Agent: agent}, Reason: "a test", Block: new(time.Duration(0))}, time.Second)
						m.ok(err)
						for _, s := range m.sessions {
							if s.token.Agents[0] == agent {
								m.endSession(s)
							}
						}
					default:
						m.restart()
					}
				},
			})
			if issued, denied := len(m.audited(audit.LeaseIssued)), len(m.audited(audit.Denied)); issued != len(m.leases) || denied != m.denials {
				t.Fatalf("the log has %d leases and %d denials, of %d and %d", issued, denied, len(m.leases), m.denials)
			}
		})
	})
}
