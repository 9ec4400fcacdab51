package server

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	streamEvery = 250 * time.Millisecond
	// A sink that takes longer than sinkTimeout is reported as blocked.
	sinkTimeout = 10 * time.Second
	// A shutdown spends this much at most on the last checkpoint, and on each sink.
	finalCheckpointTimeout = 5 * time.Second
	finalWriteTimeout      = time.Second
)

// auditor signs, streams and prunes the audit log. It works from what has
// committed, so that no request ever waits for it.
type auditor struct {
	*Server
	signer *audit.Signer
	// These three are nil unless the config asks for them.
	checkpointSink, streamSink *audit.Sink
	stream                     *audit.Stream
	retryAt                    time.Time // After a failure, nothing is streamed until then.
}

func (s *Server) startAudit(context.Context) error {
	cfg := s.config.Load().Audit
	a := &auditor{Server: s, signer: &audit.Signer{Store: s.sql, Keys: s.keys}}
	if cfg.CheckpointFile != "" {
		a.checkpointSink = audit.FileSink(string(cfg.CheckpointFile))
		if !a.signer.Recall(string(cfg.CheckpointFile)) {
			s.log.Warn("the checkpoint file does not end with a checkpoint of this issuer", "file", cfg.CheckpointFile)
		}
	}
	if cfg.Stream != "" {
		a.streamSink = openStreamSink(cfg.Stream)
		a.stream = audit.NewStream(s.sql, a.streamSink)
		s.every(streamEvery, "stream the audit log", a.sendStream)
	}
	// The log is pruned only up to a checkpoint, so a short retention needs frequent checkpoints.
	signEvery, pruneEvery := min(cfg.Retention/4, cfg.CheckpointEvery), min(cfg.Retention/4, time.Minute)
	s.every(signEvery, "sign the audit log", func(ctx context.Context) error { return a.sign(ctx, sinkTimeout) })
	s.every(pruneEvery, "prune the audit log", func(ctx context.Context) error {
		return audit.Prune(ctx, s.sql, s.keys, s.sql.Now().Add(-cfg.Retention), a.stream != nil)
	})
	s.every(pruneEvery, "prune ended sessions", func(ctx context.Context) error {
		return s.sql.PruneSessions(ctx, s.sql.Now().Add(-cfg.Retention))
	})
	// Closers run last to first, and the first closes the store. So this one runs just before, when nothing else
	// writes.
	s.closers = slices.Insert(s.closers, 1, a.finish)
	return nil
}

func openStreamSink(path setting.File) *audit.Sink {
	if filepath.Base(string(path)) != "-" {
		return audit.FileSink(string(path))
	}
	// Without this, a reader of standard output that goes away would end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return audit.OpenFileSink(os.Stdout)
}

func (a *auditor) sign(ctx context.Context, wait time.Duration) error {
	token, err := a.signer.Checkpoint(ctx)
	if err != nil || token == "" || a.checkpointSink == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if err := a.checkpointSink.Write(ctx, []byte(token+"\n")); err != nil {
		a.log.Error("cannot append to the checkpoint file", "error", err)
	}
	return nil
}

func (a *auditor) sendStream(ctx context.Context) error {
	if time.Now().Before(a.retryAt) {
		return nil
	}
	err := a.stream.Send(ctx, sinkTimeout)
	if err != nil {
		a.retryAt = time.Now().Add(4 * streamEvery)
	}
	return err
}

// finish signs and streams the last records at shutdown. It only logs its failures, because what is unsigned or
// unsent stays in the store for another replica or the next start.
func (a *auditor) finish() error {
	withTimeout := func(limit time.Duration, task func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		return task(ctx)
	}
	sign := func(ctx context.Context) error { return a.sign(ctx, finalWriteTimeout) }
	if err := withTimeout(finalCheckpointTimeout, sign); err != nil {
		a.log.Error("cannot sign the audit log", "error", err)
	}
	if a.checkpointSink != nil {
		a.checkpointSink.Close()
	}
	if a.stream != nil {
		sendStream := func(ctx context.Context) error { return a.stream.Send(ctx, finalWriteTimeout) }
		err := errors.Join(withTimeout(finalWriteTimeout, sendStream), withTimeout(finalWriteTimeout, a.stream.Release))
		if err != nil {
			a.log.Warn("the rest of the audit stream waits for another replica, or the next start", "error", err)
		}
		a.streamSink.Close()
	}
	return nil
}

// AcceptDamage records that an operator has seen the audit log's damage, and returns a
// checkpoint from which signing and retention go on.
func AcceptDamage(ctx context.Context, cfg *config.Config, by, reason string) (token string, err error) {
	err = withStoreAndKeys(ctx, cfg, false, func(st *sqlstore.Store, keys *tokens.Keyring) error {
		err := st.Update(ctx, func(tx store.Tx) error {
			tx.Append(audit.Record{
				Time: st.Now().UTC().Truncate(time.Millisecond), Event: audit.DamageAccepted, By: by, Detail: reason,
			})
			return nil
		})
		if err == nil {
			token, err = (&audit.Signer{Store: st, Keys: keys}).Reset(ctx)
		}
		return err
	})
	return token, err
}
