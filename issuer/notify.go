package issuer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	noticeBatch   = 16
	noticeTimeout = 10 * time.Second
	// noticeClaim keeps other replicas away from a notice that is being sent.
	noticeClaim        = noticeTimeout + 5*time.Second
	longestNoticeRetry = time.Minute
)

// Notify sends some of the approvals that are due for the webhook, and waits for
// that. One that fails falls due again, later each time, until it is decided or
// expires. After a crash one may be sent twice. Its error is the store's alone.
func (i *Issuer) Notify(ctx context.Context, send func(context.Context, *store.Approval) error) error {
	due, err := i.store.Read(ctx).Approvals(store.ApprovalFilter{NotifyBy: i.now(), Page: store.Page{Limit: noticeBatch}})
	if err != nil {
		return err
	}
	failures := make([]error, len(due))
	var sending sync.WaitGroup
	for n, a := range due {
		sending.Go(func() { failures[n] = i.notify(ctx, a, send) })
	}
	sending.Wait()
	return errors.Join(failures...)
}

func (i *Issuer) notify(ctx context.Context, listed *store.Approval, send func(context.Context, *store.Approval) error) error {
	var claimed *store.Approval
	err := i.changeNotice(ctx, listed, func(a *store.Approval, now time.Time) {
		switch {
		case !now.Before(a.ExpiresAt):
			a.NotifyAt = time.Time{}
		case !now.Before(a.NotifyAt):
			a.NotifyAt, a.NotifyAttempts, claimed = now.Add(noticeClaim), a.NotifyAttempts+1, a
		}
	})
	if err != nil || claimed == nil {
		return err
	}
	sendCtx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	failed := send(sendCtx, claimed) != nil
	// The outcome is recorded during a shutdown too, so that the next start neither repeats nor waits.
	recordCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	return i.changeNotice(recordCtx, listed, func(a *store.Approval, now time.Time) {
		if a.NotifyAt = (time.Time{}); failed {
			a.NotifyAt = now.Add(min(time.Second<<min(claimed.NotifyAttempts-1, 10), longestNoticeRetry))
		}
	})
}

// changeNotice edits an approval as it is under its family's lock, unless it is no longer to be sent.
func (i *Issuer) changeNotice(ctx context.Context, listed *store.Approval, edit func(a *store.Approval, now time.Time)) error {
	return i.update(ctx, func(c *change) error {
		if _, err := c.lineage(listed.Session); err != nil {
			return err
		}
		a, err := c.tx.Approval(listed.ID)
		if err == nil && !a.NotifyAt.IsZero() {
			edit(a, c.now)
			c.tx.PutApproval(a)
		}
		return err
	})
}
