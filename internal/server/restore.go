package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/tokens"
)

// BackUp copies a SQLite store to a new file, whether or not a server runs.
func BackUp(ctx context.Context, cfg *config.Config, file string) error {
	if cfg.Store != "" {
		return errors.New("the store is PostgreSQL; back it up with pg_dump")
	}
	if _, err := os.Stat(SQLitePath(cfg)); errors.Is(err, fs.ErrNotExist) {
		return noStoreError(cfg)
	}
	return sqlstore.BackUpSQLite(ctx, SQLitePath(cfg), file)
}

const (
	// reasonRestored is the end reason of the sessions and leases that a restore ends.
	reasonRestored = "restored"
	// lostByRestore is why an account that was connected in the backup no longer is.
	lostByRestore = "the issuer's store was restored from a backup"
)

// RestoreOptions describes a restore.
type RestoreOptions struct {
	// File is a SQLite backup to put in place first.
	File string
	// Force goes on with a store that does not look like a copy.
	Force bool
	// Block is how long to refuse every new session.
	Block time.Duration
	// By names the operator in the audit log.
	By string
}

// Restored is what a restore did.
type Restored struct {
	// Kept is the file that holds the store which was replaced.
	Kept string
	// LastRecord is when the backup's audit log ends.
	LastRecord       time.Time
	Sessions, Leases int
	// Accounts counts those that people must connect again.
	Accounts int
	Blocks   []*store.Block
}

// Restore makes a copy of a store safe to serve. The copy cannot tell which of its sessions ended after it was made,
// so Restore ends them all. If it is interrupted, servers still refuse the store, and it may be run again.
func Restore(ctx context.Context, cfg *config.Config, opts RestoreOptions) (result Restored, err error) {
	if opts.File != "" {
		if result.Kept, err = installBackup(ctx, cfg, opts.File); err != nil {
			return result, err
		}
	}
	err = withStoreAndKeys(ctx, cfg, true, func(st *sqlstore.Store, keys *tokens.Keyring) error {
		r := &restore{ctx: ctx, store: st, keys: keys, opts: opts, result: &result}
		for _, step := range []func() error{
			r.checkIsCopy, r.findLastRecord, r.begin, r.endSessions, r.endUnreadableLeases, r.loseAccounts, r.finish,
		} {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	})
	return result, err
}

func installBackup(ctx context.Context, cfg *config.Config, file string) (kept string, err error) {
	if cfg.Store != "" {
		return "", errors.New("the store is PostgreSQL; " +
			"load the dump with pg_restore or psql, and then run issuer restore without a file")
	}
	if _, err := os.Stat(KeysDir(cfg)); err != nil {
		return "", fmt.Errorf("%w; a backup has no keys, so put their folder back first", err)
	}
	return sqlstore.ReplaceSQLite(ctx, SQLitePath(cfg), file, func(copied *sqlstore.Store) error {
		_, err := KeysOf(ctx, cfg, copied)
		return err
	})
}

// restore is one run of Restore. Its methods are the steps.
type restore struct {
	ctx    context.Context
	store  *sqlstore.Store
	keys   *tokens.Keyring
	opts   RestoreOptions
	result *Restored
}

func (r *restore) now() time.Time { return r.store.Now().UTC().Truncate(time.Millisecond) }

func (r *restore) checkIsCopy() error {
	copied, err := r.store.IsCopy(r.ctx)
	if err == nil && !copied && !r.opts.Force {
		return errors.New("the store does not look like a copy, and a restore would end all its sessions; " +
			"if it came from a snapshot or point-in-time recovery, add --force")
	}
	return err
}

// findLastRecord finds when the backup's audit log ends. It skips the records that an interrupted restore wrote, and
// those since a replica found that the store had gone back in time.
func (r *restore) findLastRecord() error {
	page := store.AuditFilter{Limit: 256}
	revocations, err := r.store.Read(r.ctx).Audit(store.AuditFilter{Event: audit.AdminRevoked, Since: r.store.RestoredAt()})
	if err != nil {
		return err
	}
	for _, e := range revocations {
		if e.By == audit.ByIssuer {
			page.Before = e.ID
		}
	}
	for {
		entries, err := r.store.Read(r.ctx).Audit(page)
		if err != nil || len(entries) == 0 {
			return err
		}
		for _, e := range entries {
			if e.Reason != reasonRestored && e.Event != audit.StoreRestored && e.Detail != lostByRestore {
				r.result.LastRecord = e.Time
				return nil
			}
			page.Before = e.ID
		}
	}
}

// begin marks the store as a copy, so that no server starts on it until finish has run.
func (r *restore) begin() error {
	if err := r.store.MarkCopy(r.ctx); err != nil {
		return err
	}
	// Whoever has signed out since the backup would be signed in again.
	return r.store.ClearLedger(r.ctx, console.SignInLedger)
}

func (r *restore) endSessions() error {
	for {
		live, err := r.store.Read(r.ctx).Sessions(store.SessionFilter{Live: true, Page: store.Page{Limit: 256}})
		if err != nil || len(live) == 0 {
			return err
		}
		err = r.store.Update(r.ctx, func(tx store.Tx) error {
			for _, s := range live {
				if err := r.endSession(tx, s.ID); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// endSession ends one session, and marks its leases for revocation. The next server to start revokes them, since
// only a server has the backends open.
func (r *restore) endSession(tx store.Tx, id string) error {
	if _, err := tx.LockFamily(binding.RootID(id)); err != nil {
		return err
	}
	s, err := tx.Session(id)
	if err != nil || s.Ended() {
		return err
	}
	now := r.now()
	for after, more := "", true; more; more = after != "" {
		if _, after, err = tx.StopLeases(s.ID, s.Turn.N, after, reasonRestored, now); err != nil {
			return err
		}
	}
	waiting, err := tx.Approvals(store.ApprovalFilter{Session: s.ID, PendingAt: now})
	if err != nil {
		return err
	}
	for _, a := range waiting {
		a.Verdict, a.DecidedAt, a.NotifyAt = store.Cancelled, now, time.Time{}
		tx.PutApproval(a)
	}
	unanswered, err := tx.Questions(store.QuestionFilter{Session: s.ID, Verdict: store.Undecided})
	if err != nil {
		return err
	}
	for _, q := range unanswered {
		q.Cancel("The store was restored.", now)
		tx.PutQuestion(q)
	}
	s.Turn.Open, s.EndedAt, s.EndReason, s.DueAt, s.AgentToken = false, now, reasonRestored, time.Time{}, nil
	tx.SaveSession(s)
	record := store.SessionRecord(s)
	record.Time, record.Event, record.Turn, record.Reason, record.By = now, audit.SessionEnded, s.Turn.N, reasonRestored, r.opts.By
	tx.Append(record)
	r.result.Sessions++
	return nil
}

// endUnreadableLeases ends the leases that are sealed with a key which was retired after the backup. A key can be
// retired only once its leases have ended, so these are already dead; and without the key they could not be revoked
// again.
func (r *restore) endUnreadableLeases() error {
	for _, key := range slices.DeleteFunc(r.keys.List(), func(k tokens.KeyInfo) bool { return !k.Retired }) {
		leases, err := r.store.LeasesSealedWith(r.ctx, key.ID)
		if err != nil {
			return err
		}
		err = r.store.Update(r.ctx, func(tx store.Tx) error {
			for _, l := range leases {
				l.State, l.How, l.EndedAt, l.EndReason = store.Ended, backends.Accepted, r.now(), reasonRestored
				l.Sealed, l.KeyID, l.DueAt, l.NotBefore, l.Error = nil, "", time.Time{}, time.Time{}, ""
				tx.SaveLease(l)
				record := store.LeaseRecord(l)
				record.Time, record.Event, record.How = l.EndedAt, audit.LeaseEnded, string(l.How)
				record.Reason, record.By = reasonRestored, r.opts.By
				record.Detail = "It ended after the backup was made, before key " + key.ID + " was retired."
				tx.Append(record)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// loseAccounts marks every connected account as lost, so that its owner connects again. A copy cannot tell who has
// disconnected since it was made, and a provider would take a refresh token that has been spent since for a stolen one.
// A disconnection that was under way goes on, unless its key has been retired.
func (r *restore) loseAccounts() error {
	accounts, err := r.store.Read(r.ctx).PersonalAccounts(store.AccountFilter{})
	if err != nil {
		return err
	}
	retired := map[string]bool{}
	for _, key := range r.keys.List() {
		retired[key.ID] = key.Retired
	}
	return r.store.Update(r.ctx, func(tx store.Tx) error {
		for _, listed := range accounts {
			a, err := tx.LockPersonalAccount(listed.Principal, listed.Backend) // Replicas may be running.
			switch {
			case err != nil:
				return err
			case a.State == store.Connected:
				account.Lose(tx, a, lostByRestore, r.now())
				r.result.Accounts++
			case retired[a.KeyID]:
				account.GiveUpRevoking(a)
			default:
				continue
			}
			tx.PutPersonalAccount(a)
		}
		return nil
	})
}

// finish records the restore, restarts the audit log's checkpoints, and lets servers use the store again.
func (r *restore) finish() error {
	err := r.store.Update(r.ctx, func(tx store.Tx) (err error) {
		record := audit.Record{
			Time: r.now(), Event: audit.StoreRestored, By: r.opts.By,
			Detail: "What happened after " + r.result.LastRecord.Format(time.RFC3339) + " is not in this log.",
		}
		if r.opts.Block > 0 {
			if err := r.blockEveryone(tx, &record); err != nil {
				return err
			}
		}
		tx.Append(record)
		if r.result.Leases, err = tx.CountLeases(store.LeaseFilter{States: []store.State{store.Revoking}}); err != nil {
			return err
		}
		r.result.Blocks, err = tx.Blocks(record.Time)
		return err
	})
	if err != nil {
		return err
	}
	if _, err := (&audit.Signer{Store: r.store, Keys: r.keys}).Reset(r.ctx); err != nil {
		return err
	}
	if err := r.store.RecordRestore(r.ctx); err != nil {
		return err
	}
	return r.store.Adopt(r.ctx)
}

// blockEveryone refuses all new sessions for opts.Block. It extends an existing block of everyone if there is one,
// so that an admin has only one block to lift.
func (r *restore) blockEveryone(tx store.Tx, record *audit.Record) error {
	blocks, err := tx.Blocks(record.Time)
	b := &store.Block{ID: binding.NewID('b', record.Time), CreatedAt: record.Time}
	if i := slices.IndexFunc(blocks, func(b *store.Block) bool { return b.Principal+b.Agent == "" }); i >= 0 {
		b = blocks[i]
	}
	if until := record.Time.Add(r.opts.Block); until.After(b.ExpiresAt) {
		b.ExpiresAt, b.By, b.Reason = until, r.opts.By, "the store was restored from a backup"
		tx.PutBlock(b)
	}
	record.Block, record.ExpiresAt = b.ID, b.ExpiresAt
	return err
}
