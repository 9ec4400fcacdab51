package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// receiptRows is the most leases that a receipt lists, so that it fits on one screen with its summary.
const receiptRows = 20

func mayWork(l api.Lease) bool { return l.State != "ended" || l.Caveat != "" }

// receiptText describes what a revocation ended, with the credentials that may still work first.
func receiptText(receipt api.Receipt) string {
	w := &strings.Builder{}
	alive := slices.DeleteFunc(slices.Clone(receipt.Leases), func(l api.Lease) bool { return !mayWork(l) })
	rows := slices.Concat(alive, slices.DeleteFunc(slices.Clone(receipt.Leases), mayWork))
	if len(rows) > 0 {
		w.WriteString(tableText(leaseHeader, rows[:min(len(rows), receiptRows)], func(l api.Lease) []string {
			if l.Caveat != "" {
				l.Caveat = "see the caveat" // Each sentence is printed once, below.
			}
			return leaseRow(l)
		}))
		if len(rows) > receiptRows {
			fmt.Fprintf(w, "... and %d more, which --json lists.\n", len(rows)-receiptRows)
		}
	}
	if receipt.LeasesOmitted > 0 {
		fmt.Fprintf(w, "The receipt leaves out %s. To list them: issuer admin leases\n",
			count(receipt.LeasesOmitted, "more lease"))
	}
	if w.Len() > 0 {
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "Ended %s.\n", count(*receipt.Sessions, "session"))
	if b := receipt.Block; b != nil {
		line := fmt.Sprintf("Blocked %s until %s. To lift it: issuer admin unblock %s",
			blockTarget(*b), timestamp(b.ExpiresAt), b.ID)
		fmt.Fprintln(w, printable.Line(line))
	}
	for _, line := range harness.Caveats(receipt) {
		fmt.Fprintln(w, printable.Line("Caveat "+line))
	}
	return w.String() + verdictOf(receipt, len(alive)) + "\n"
}

// verdictOf sums a receipt up. alive counts the listed leases that may still work. Even if it is 0, unlisted ones may.
func verdictOf(receipt api.Receipt, alive int) string {
	total := len(receipt.Leases) + receipt.LeasesOmitted
	which := fmt.Sprintf("%d of %s may still work.", alive, count(total, "credential"))
	switch {
	case alive == 0:
		which = "credentials that are not listed may still work."
	case receipt.LeasesOmitted > 0 || receipt.Caveat != "":
		which = "at least " + which
	}
	switch {
	case receipt.AllDead() && total == 0:
		return "All dead: no credential was alive."
	case receipt.AllDead():
		return fmt.Sprintf("All dead: %s revoked.", count(total, "credential"))
	case receipt.Settled:
		return "NOT KNOWN DEAD: " + which + "\nThe issuer has done all that it can, so repeating this will not help."
	}
	outlook := "No time can be promised for the end."
	if receipt.AllDeadBy != nil {
		outlook = fmt.Sprintf("At worst, all lapse by %s.", timestamp(*receipt.AllDeadBy))
	}
	return fmt.Sprintf("STILL REVOKING: %s %s\nThe issuer keeps trying. "+
		"Repeat this for a newer receipt, or watch: issuer admin leases --state revoking",
		which, outlook)
}
