package console

import (
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

func (c *console) question(v *visit) error { return c.showQuestion(v, nil) }

// showQuestion shows all that a yes would cover. If the visitor's answer was refused, it shows that too.
func (c *console) showQuestion(v *visit, refused *refusal.Error) error {
	q, err := c.Issuer.QuestionOf(v.r.Context(), v.who.Name, v.id())
	if err != nil {
		return err
	}
	session, err := c.Store.Read(v.r.Context()).Session(q.Session)
	if err != nil {
		return err
	}
	data := struct {
		issuer.Question
		Task, Problem string
		Input         []printable.Member
		Open, Hidden  bool
	}{Question: q, Task: session.Task, Input: printable.Members(q.Tool.Input), Open: q.Waiting(v.now)}
	data.Hidden = hasHidden(q.Args, data.Input, session.Task+q.Ref+q.Says.Command+q.Says.ToolCallID)
	p := page{Title: "Question", Live: data.Open}
	if refused != nil {
		data.Problem = refused.Message
		p.status = statusOf(refused.Reason)
	}
	p.Data = data
	return c.show(v, "own-question", p)
}

func (c *console) answerQuestion(v *visit) error {
	reply := store.Reply(v.r.PostForm.Get("reply"))
	if reply != store.No && reply != store.YesForCall && reply != store.YesForTurn {
		return c.showQuestion(v, refusal.New(refusal.InvalidRequest, "Choose one of the three answers."))
	}
	err := c.Issuer.AnswerAs(v.r.Context(), v.who.Name, v.id(), reply)
	if refused := refusal.Of(err); refused != nil {
		return c.showQuestion(v, refused)
	}
	if err != nil {
		return err
	}
	return v.redirect(v.r.URL.EscapedPath())
}
