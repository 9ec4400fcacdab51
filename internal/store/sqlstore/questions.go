package sqlstore

import "github.com/jitissuer/jit-issuer/internal/store"

const selectQuestions = `SELECT id, session_id, turn, call_id, action, doc FROM questions`

func scanQuestion(row scanner) (*store.Question, error) {
	q := &store.Question{}
	return q, scanWithDoc(row, q, &q.ID, &q.Session, &q.Turn, &q.CallID, &q.Action)
}

func (r reader) Question(id string) (*store.Question, error) {
	return one(r.q, scanQuestion, selectQuestions+` WHERE id = ?`, id)
}

func (r reader) QuestionOfCall(k store.CallKey) (*store.Question, error) {
	return one(r.q, scanQuestion, selectQuestions+whereCall, k.Session, k.Turn, k.CallID, k.Action)
}

func (r reader) Questions(f store.QuestionFilter) ([]*store.Question, error) {
	return list(r.q, scanQuestion, selectQuestions, questionsWhere(f), f.Page, true)
}

func (r reader) CountQuestions(f store.QuestionFilter) (int, error) {
	w := questionsWhere(f)
	return one(r.q, scanValue[int], `SELECT count(*) FROM questions`+w.String(), w.args...)
}

func questionsWhere(f store.QuestionFilter) *where {
	w := &where{}
	w.equal("session_id", f.Session)
	w.equal("owner", f.Owner)
	w.when(f.Principal != "", `owner IN (SELECT id FROM sessions WHERE principal = ? AND ended_at IS NULL)`, f.Principal)
	w.equal("action", f.Action)
	w.when(f.OwnerTurn != 0, `owner_turn = ?`, f.OwnerTurn)
	w.equal("verdict", string(f.Verdict))
	w.equal("reply", string(f.Reply))
	w.when(f.Unanswered, `reply = ''`)
	w.time(`expires_at > ?`, f.ExpiresAfter)
	return w
}

func (t *tx) PutQuestion(q *store.Question) {
	t.exec(`INSERT INTO questions (id, session_id, turn, call_id, action, owner, owner_turn, verdict, reply, expires_at, doc)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
		SET verdict = excluded.verdict, reply = excluded.reply, expires_at = excluded.expires_at, doc = excluded.doc`,
		q.ID, q.Session, q.Turn, q.CallID, q.Action, q.Owner, q.OwnerTurn, string(q.Verdict), string(q.Reply), millis(q.ExpiresAt), t.doc(q))
}
