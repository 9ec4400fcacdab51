package harness

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const receiptEvery = 250 * time.Millisecond

func unended(lease api.Lease) bool { return lease.State != "ended" }

// Caveats returns each distinct caveat of a receipt once, after the words that say what it is on: "on 2 leases: ...".
func Caveats(receipt api.Receipt) (lines []string) {
	counts := map[string]int{}
	for _, lease := range receipt.Leases {
		if lease.Caveat != "" {
			counts[lease.Caveat]++
		}
	}
	for _, caveat := range slices.Sorted(maps.Keys(counts)) {
		leases := "1 lease"
		if counts[caveat] > 1 {
			leases = fmt.Sprintf("%d leases", counts[caveat])
		}
		lines = append(lines, "on "+leases+": "+caveat)
	}
	if receipt.Caveat != "" {
		lines = append(lines, "on credentials that are not listed: "+receipt.Caveat)
	}
	return lines
}

// mayStillWork returns a notice for all that a receipt does not report dead.
func mayStillWork(receipt api.Receipt) (lines []string) {
	for _, lease := range receipt.Leases {
		if unended(lease) {
			lines = append(lines, fmt.Sprintf("the credential for %s (lease %s) may work until %s: %s",
				lease.Action, lease.LeaseID, lease.ValidUntil.Format(time.RFC3339),
				cmp.Or(lease.Error, "its revocation is under way")))
		}
	}
	for _, caveat := range Caveats(receipt) {
		lines = append(lines, "caveat "+caveat)
	}
	switch {
	case receipt.AllDead():
	case receipt.LeasesOmitted > 0:
		lines = append(lines,
			fmt.Sprintf("the receipt leaves out %d more leases, whose credentials may still work", receipt.LeasesOmitted))
	case len(lines) == 0 || !receipt.Settled && !slices.ContainsFunc(receipt.Leases, unended):
		lines = append(lines, "the issuer has not confirmed that every credential is dead")
	}
	return lines
}

// complete ends the session, and prints a notice for each credential that may still work. If the issuer is embedded
// here, it first waits up to wait for the revocations, since nothing revokes them once this process has exited.
func (c *issuerConn) complete(ctx context.Context, session *client.Session, caught caughtSignals, wait time.Duration) error {
	receipt, err := session.Complete(ctx)
	if err != nil {
		notice("the session was not completed, so its leases end at their TTL: %v", err)
		return &ExitError{Status: StatusUnrevoked}
	}
	// unlisted is true if the issuer has work left that the list does not show.
	unlisted := func() bool { return !receipt.Settled && !slices.ContainsFunc(receipt.Leases, unended) }
	stillRevoking := func() bool {
		return c.serving.Load() && (unlisted() || slices.ContainsFunc(receipt.Leases, c.needsIssuer))
	}
	if stillRevoking() && wait > 0 {
		notice("waiting up to %v for revocations", wait)
		_ = caught.interruptible(ctx, func(ctx context.Context) error { // A signal only cuts the wait short.
			deadline := time.Now().Add(wait)
			for stillRevoking() && time.Now().Before(deadline) && sleep.For(ctx, receiptEvery) == nil {
				if status, err := session.Status(ctx); err == nil {
					receipt.Leases, receipt.LeasesOmitted = status.Leases, status.LeasesOmitted
				}
				if !unlisted() {
					continue
				}
				if newer, err := session.Complete(ctx); err == nil {
					receipt = newer
				}
			}
			return nil
		})
	}
	for _, line := range mayStillWork(receipt) {
		notice("%s", line)
	}
	if stillRevoking() {
		notice("revocation goes on at the next `issuer run`, or now with: issuer serve --config %s", c.cfg.Path)
		return &ExitError{Status: StatusUnrevoked}
	}
	return nil
}

// needsIssuer reports whether a running issuer could still shorten a credential's life.
func (c *issuerConn) needsIssuer(lease api.Lease) bool {
	return unended(lease) && !traitsOf(c.cfg, lease.Backend).OnlyExpires
}
