package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	takeOverEvery = 250 * time.Millisecond
	// handOverWait is how long a refused connection is retried, while one process stops serving and another starts.
	handOverWait = 10 * time.Second
	redialEvery  = 50 * time.Millisecond
)

// issuerConn is a run's connection to its issuer. With a SQLite store and no --url, the issuer may be embedded in this
// process: whichever run has the store's lock serves all the others, and when it ends, another takes over.
type issuerConn struct {
	client *client.Client
	// mcp is the same issuer's MCP server, and signs with the client's key.
	mcp bridge.Endpoint
	// cfg is nil unless this run may embed the issuer.
	cfg       *config.Config
	reload    func() (*config.Config, error)
	transport *http.Transport
	serving   atomic.Bool
	stop      context.CancelFunc
	work      sync.WaitGroup
}

// connect returns a connection to the issuer. If this run may embed the issuer, it starts serving now if the store is
// free, and otherwise keeps trying in the background until close.
func connect(ctx context.Context, opts RunOptions, onApproval func(client.Call, string)) (_ *issuerConn, err error) {
	c := &issuerConn{reload: opts.Reload, transport: http.DefaultTransport.(*http.Transport).Clone()}
	cfg := client.Config{
		URL: opts.URL, AllowPlainHTTP: opts.AllowPlainHTTP, OnApproval: onApproval,
		HTTPClient: &http.Client{Transport: c.transport},
	}
	if opts.URL == "" {
		cfg.URL, cfg.AllowPlainHTTP = opts.Config.URL, opts.AllowPlainHTTP || opts.Config.AllowPlainHTTP
	}
	if opts.mayEmbed() {
		// Reuse no connection: its server may have gone, and the request may not be safe to repeat.
		c.cfg, c.transport.DialContext, c.transport.DisableKeepAlives = opts.Config, c.dial, true
	}
	if cfg.Key, err = tokens.NewKey(); err != nil {
		return nil, err
	}
	c.mcp = bridge.Endpoint{URL: cfg.URL, Key: cfg.Key, Transport: c.transport}
	if c.client, err = newClient(cfg); err != nil {
		return nil, err
	}
	ctx, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	if !c.mayEmbed() {
		return c, nil
	}
	if err := c.serveIfStoreIsFree(ctx, c.cfg); err != nil {
		c.stop()
		return nil, err
	}
	c.standBy(ctx)
	return c, nil
}

func (c *issuerConn) mayEmbed() bool { return c.cfg != nil }

// withoutStore runs f while this run neither serves nor takes over, so that another can serve if f stops the process.
func (c *issuerConn) withoutStore(f func()) {
	c.close()
	c.serving.Store(false)
	f()
	if c.mayEmbed() {
		var ctx context.Context
		ctx, c.stop = context.WithCancel(context.Background())
		c.standBy(ctx)
	}
}

// standBy keeps trying to take over in the background, until this run serves or ctx ends.
func (c *issuerConn) standBy(ctx context.Context) {
	c.work.Go(func() {
		for warned := false; !c.serving.Load() && sleep.For(ctx, takeOverEvery) == nil; {
			if err := c.takeOver(ctx); err != nil && ctx.Err() == nil && !warned {
				notice("this run cannot take over from an issuer that stops: %v", err)
				warned = true
			}
		}
	})
}

// takeOver tries to start the embedded issuer. It reads the config and the policy again, since the versions from the
// start of this run may allow more than the current ones.
func (c *issuerConn) takeOver(ctx context.Context) error {
	cfg, err := c.reload()
	if err != nil {
		return err
	}
	if cfg.URL != c.cfg.URL || cfg.DataDir != c.cfg.DataDir || cfg.Store != c.cfg.Store {
		return fmt.Errorf("url, data_dir or store has changed in %s; start the run again", cfg.Path)
	}
	return c.serveIfStoreIsFree(ctx, cfg)
}

// serveIfStoreIsFree starts an embedded issuer that serves until ctx ends. It does nothing, and returns nil, if another
// process has the store open.
func (c *issuerConn) serveIfStoreIsFree(ctx context.Context, cfg *config.Config) error {
	// The terminal is the agent's, so only errors go there.
	log := slog.New(slog.NewTextHandler(&stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	s, err := server.Open(ctx, cfg, server.Options{Log: log, Reload: c.reload})
	if errors.Is(err, server.ErrStoreInUse) {
		return nil
	} else if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		err = fmt.Errorf("%w; stop what uses that address, or change listen and url in %s", err, c.cfg.Path)
		return errors.Join(err, s.Close())
	}
	c.serving.Store(true)
	_ = os.WriteFile(c.pidFile(), []byte(strconv.Itoa(os.Getpid())), 0o600) // Without it, others only time out.
	c.work.Go(func() {
		err := s.Serve(ctx, listener)
		_ = os.Remove(c.pidFile())
		if err := errors.Join(err, s.Close()); err != nil {
			notice("the embedded issuer: %v", err)
		}
	})
	return nil
}

func (c *issuerConn) close() {
	c.transport.CloseIdleConnections()
	c.stop()
	c.work.Wait()
}

// dial retries a refused connection, to bridge the gap between one embedded issuer and the next. It counts the tries,
// since the clock also runs while this process is stopped.
func (c *issuerConn) dial(ctx context.Context, network, address string) (net.Conn, error) {
	for tries := handOverWait / redialEvery; ; tries-- {
		if err := c.checkServerRuns(); err != nil {
			return nil, err
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if !errors.Is(err, syscall.ECONNREFUSED) || tries == 0 || sleep.For(ctx, redialEvery) != nil {
			return conn, err
		}
	}
}

// pidFile holds the process id of the run that serves.
func (c *issuerConn) pidFile() string { return filepath.Join(string(c.cfg.DataDir), "run.pid") }

// checkServerRuns fails if the run that serves is seen to be stopped, as by SIGSTOP, which it cannot catch. The kernel
// would accept a connection for it, and no answer would come.
func (c *issuerConn) checkServerRuns() error {
	text, _ := os.ReadFile(c.pidFile()) // Without the file, or without /proc, nothing is seen.
	pid, _ := strconv.Atoi(string(text))
	if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); bytes.Contains(status, []byte("\nState:\tT")) {
		return fmt.Errorf("the `issuer run` that serves it is stopped; continue that with fg, or with: kill -CONT %d", pid)
	}
	return nil
}

// mayEmbed reports whether the run uses a config's SQLite store, and so may have to serve the issuer itself.
func (o *RunOptions) mayEmbed() bool { return o.URL == "" && o.Config.Store == "" }
