package broker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jitissuer/jit-issuer/client"
)

// The AWS CLI and boto3 run their credential_process before every request once keys have under 15 minutes left, as most
// leases do from the start. Starting this program and asking the issuer costs more than such a request, and adds an
// audit record. So the broker leaves its latest answer in a file for a shell script to repeat. The file lies beside the
// password, and is hidden wherever that is.
const (
	// awsCacheName holds one line: the Unix second from which it is good, the one at which it no longer is, and the keys.
	awsCacheName = "aws-keys"
	// awsCacheLife bounds how long a tool is still handed a lease that an admin has revoked.
	awsCacheLife = 2 * time.Second
)

// AWSScriptName is the file that AWS's tools run for their keys.
const AWSScriptName = "awskeys.sh"

// AWSCacheScript is lines of sh that print the cached keys and exit, or do nothing if there are no fresh ones. $1 is the
// broker's folder. The script checks the time itself, since a broker that is killed or suspended removes nothing.
const AWSCacheScript = `if { read -r from to keys <"$1/` + awsCacheName + `" && now=$(command -p date +%s) &&
	[ "$from" -le "$now" ] && [ "$now" -lt "$to" ]; } 2>/dev/null
then
	printf '%s\n' "$keys"
	exit
fi
`

// cacheAWSKeys saves a lease that the issuer has just confirmed, unless its turn is over. A failure only sends the next
// fetch to the broker.
func (b *Broker) cacheAWSKeys(t *turn, lease *client.Lease) {
	// Whoever has the lock may be waiting for the issuer to end this turn.
	if b.AWSKeys == nil || !b.mu.TryLock() {
		return
	}
	defer b.mu.Unlock()
	keys, err := b.AWSKeys(lease)
	if err != nil || b.turn != t || t.responseLeases[lease.ID] == nil {
		return
	}
	// An unconfined agent can write to this folder, so never open a file that is already there.
	draft := rand.Text()
	file, err := b.folder.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return
	}
	now := time.Now()
	// A lease near its end is kept for less, so that it is still replaced in time.
	end := now.Add(min(awsCacheLife, lease.ExpiresAt.Sub(now)/10))
	_, err = fmt.Fprintln(file, now.Unix(), end.Unix(), keys)
	if errors.Join(err, file.Close()) != nil || b.folder.Rename(draft, awsCacheName) != nil {
		_ = b.folder.Remove(draft) // It goes with the run in any case.
	}
}

// forgetAWSKeys must be called with mu held, before the turn ends.
func (b *Broker) forgetAWSKeys() {
	if b.folder != nil {
		_ = b.folder.Remove(awsCacheName) // There may be none, and one that stays lapses.
	}
}
