package issuer

import (
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// A store that cannot be written, such as one on a full disk, must not keep a
// credential alive. What is revoked here is reported to nobody as ended: that waits
// until the store is back, and the reaper has revoked it again.

const (
	discardAttempts = 30
	discardRetry    = 2 * time.Second
)

// revokeUnrecorded discards the credentials of the leases that the filters select.
func (i *Issuer) revokeUnrecorded(filters ...store.LeaseFilter) {
	for _, filter := range filters {
		filter.States = []store.State{store.Active, store.Revoking}
		leases, err := i.store.Read(i.life).Leases(filter)
		i.logFailure(err, "cannot read the leases to revoke")
		for _, l := range leases {
			i.discard(l)
		}
	}
}

// discardUnlessIssued is for a lease whose activation may have committed although
// the store reported a failure. If it did, a repeat of the call gets the credential.
func (i *Issuer) discardUnlessIssued(l *store.Lease) {
	i.work.Go(func() {
		var stored *store.Lease
		var err error
		for range discardAttempts {
			stored, err = i.store.Read(i.life).Lease(l.ID)
			if errors.Is(err, store.ErrNotFound) || err == nil && !stored.Issued {
				i.discard(l)
				return
			}
			if err == nil || !i.pause(discardRetry, nil) {
				return
			}
		}
		i.logFailure(err, "cannot tell whether a lease was issued, so its credential is left to the store's record", "lease", l.ID)
	})
}

// discard revokes a lease's credential in the background, without the store's help.
func (i *Issuer) discard(l *store.Lease) {
	b := i.backends[l.Backend]
	if b == nil || b.local {
		return
	}
	if _, begun := b.unrecorded.LoadOrStore(l.ID, true); begun {
		return
	}
	i.work.Go(func() {
		defer b.unrecorded.Delete(l.ID)
		var err error
		for range discardAttempts {
			// No mint can be recorded either, so their slots are free to bound this work.
			b.mints <- struct{}{}
			_, err = i.revoke(b, l)
			<-b.mints
			if err == nil {
				// Remembered for a while, so that each look at the due leases does not repeat it.
				i.pause(time.Minute, nil)
				return
			}
			if !i.pause(discardRetry, nil) {
				return
			}
		}
		i.logFailure(err, "cannot revoke an unrecorded credential", "backend", b.name, "lease", l.ID)
	})
}
