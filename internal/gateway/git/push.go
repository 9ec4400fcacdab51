package git

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// slotWait is how long a push waits while others are checked.
	slotWait = 30 * time.Second
	// maxReportBytes bounds the forge's reply to a push, with all that its hooks print.
	maxReportBytes = 1 << 20
	// refsInSummary is how many refs the one record of a refused push names.
	refsInSummary = 10
	pushResult    = "application/x-" + receivePack + "-result"
)

// refError is the refusal of one ref. It stops the whole push.
type refError struct {
	update
	why error
}

func (e *refError) Error() string { return e.ref + ": " + e.why.Error() }
func (e *refError) Unwrap() error { return e.why }

// servePush checks a push whole, and only then sends any of it.
func (l *lease) servePush(call *protocol.Call, forge *forge) error {
	call.Summary = "push " + forge.repo
	if call.Request.Header["Content-Encoding"] != nil {
		return call.Outside(errors.New("a push must not have a Content-Encoding"))
	}
	ctx, err := call.BeginSlowCheck()
	if err != nil {
		return err
	}
	body := bufio.NewReader(call.Request.Body)
	request, err := readPushRequest(body)
	p := &push{lease: l, pushRequest: request, call: call, forge: forge}
	call.Summary = p.summary()
	switch {
	case err != nil:
		why := call.Outside(fmt.Errorf("the push is not understood, as %w", err))
		if !p.has("side-band-64k") {
			return why
		}
		_ = call.Deny(why) // The push is refused whether or not that could be recorded.
		p.answer(why, body, fatal("issuer: "+why.Message))
	case len(p.updates) == 0:
		call.Writer.Header().Set("Content-Type", pushResult)
	default:
		if err := p.run(ctx, body); err != nil {
			p.reject(err, body)
		}
	}
	return nil
}

// push is one push on its way.
type push struct {
	*lease
	*pushRequest
	call  *protocol.Call
	forge *forge
	// recorded is set once the core has been asked to record the push, and so has recorded any refusal of its own.
	recorded bool
}

func (p *push) summary() string {
	var refs []string
	for _, u := range p.updates[:min(len(p.updates), refsInSummary)] {
		refs = append(refs, u.String())
	}
	if more := len(p.updates) - len(refs); more > 0 {
		refs = append(refs, fmt.Sprintf("%d more", more))
	}
	return strings.TrimSpace("push " + p.forge.repo + " " + strings.Join(refs, ", "))
}

// run returns an error only if it has not answered.
func (p *push) run(ctx context.Context, body io.Reader) error {
	if err := p.allowsCommands(p.pushRequest); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, slotWait)
	defer cancel()
	slot, err := p.pushes.Wait(waiting, p.call.Lease.Agents[0], 1)
	if err != nil {
		return refusal.New(refusal.Overloaded, "The gateway is busy with other pushes; try again shortly.").Retry(time.Second)
	}
	defer slot.Release()
	held, err := newObjects(ctx, p.config)
	if err != nil {
		return err
	}
	defer held.close()
	var pack io.Reader = strings.NewReader("")
	if p.hasPack() {
		if pack, err = held.addPushed(body); err != nil {
			return err
		}
	}
	if err := p.allowsObjects(p.updates, held, p.forge); err != nil {
		return err
	}
	return p.send(pack)
}

func (p *push) send(pack io.Reader) error {
	details := make([]string, len(p.updates))
	for i, u := range p.updates {
		details[i] = "push " + p.forge.repo + " " + u.String()
	}
	p.recorded = true
	if err := p.call.Record(protocol.Use{Counts: true, Details: details}); err != nil {
		return err
	}
	var report []byte
	reply, err := p.forge.post(receivePack, false, protocol.Request{Stream: io.MultiReader(p.encode(), pack)})
	if err == nil {
		defer reply.Body.Close()
		report, err = io.ReadAll(io.LimitReader(reply.Body, maxReportBytes+1))
		if err != nil || len(report) > maxReportBytes {
			err = forgeFailed("its report was cut or too long; the push may have taken effect")
		}
	}
	for i, outcome := range p.outcomes(report) {
		details[i] += ": " + outcome
	}
	p.call.Result(details)
	if err != nil {
		return err
	}
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(report)), int64(len(report))
	p.call.Relay(reply, nil)
	return nil
}

// reject records a refusal, and answers so that git shows it.
func (p *push) reject(err error, body io.Reader) {
	why := refusal.Of(err)
	switch {
	case why != nil:
	case p.recorded:
		why = refusal.New(refusal.Unavailable, "The issuer could not record this push, so it is refused; try again shortly.")
	default:
		why = p.call.Outside(err)
	}
	if !p.recorded {
		_ = p.call.Deny(why) // The push is refused whether or not that could be recorded.
	}
	culprit, _ := errors.AsType[*refError](err)
	p.answer(why, body, p.rejection(func(u update) string {
		switch {
		case culprit == nil || refusal.Of(err) != nil:
			return strings.TrimPrefix(why.Message, p.call.Summary+": ")
		case culprit.ref == u.ref:
			return "issuer: " + culprit.why.Error()
		}
		return "issuer: not sent, since " + culprit.ref + " was refused"
	}))
}

func (p *push) answer(why *refusal.Error, body io.Reader, reply []byte) {
	// Git reads no answer until it has sent all.
	_, _ = io.CopyN(io.Discard, body, p.config.MaxPackBytes)
	header := p.call.Writer.Header()
	header.Set("Content-Type", pushResult)
	header.Set(protocol.RefusalHeader, string(why.Reason))
	_, _ = p.call.Writer.Write(reply) //nolint:gosec // It is no page. The write fails only if git has gone.
}
