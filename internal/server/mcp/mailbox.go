package mcp

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

const (
	// mailLedger holds the letters between replicas. No backend can have the name.
	mailLedger = "mcp mail"
	// mailPoll is how soon a letter from another replica is seen.
	mailPoll = 250 * time.Millisecond
	mailLife = 30 * time.Second
)

// letter is a message for a call in progress.
type letter struct {
	// Answer is the user's, as an ElicitResult. It is empty if the client failed to ask.
	Answer jsontext.Value `json:"answer,omitzero"`
	// ReplyTo is set by a retry that came to another replica, which waits there for a letter with the call's Result.
	// Until then it gets empty letters, which show that the call is still running.
	ReplyTo string         `json:"reply_to,omitempty"`
	Result  jsontext.Value `json:"result,omitzero"`

	// retry is set in place of ReplyTo by a retry on this replica.
	retry *waiter
}

// mailboxes gets a message to the replica that runs the call which it is for. An address cannot be guessed.
type mailboxes struct {
	opts Options
	mu   sync.Mutex
	open map[string]chan letter
}

func newMailboxes(opts Options) *mailboxes {
	return &mailboxes{opts: opts, open: map[string]chan letter{}}
}

// listen returns the letters that come to an address until stop is called. Those beyond the first few unread are dropped.
func (m *mailboxes) listen(caller issuer.Caller, address string) (_ <-chan letter, stop func()) {
	box := make(chan letter, 4)
	m.mu.Lock()
	m.open[address] = box
	m.mu.Unlock()
	ctx, cancel := context.WithCancel(withStoreAccount(context.Background(), caller))
	// Most calls are over before the first look at the store.
	poller := time.AfterFunc(mailPoll, func() { m.poll(ctx, address, box) })
	return box, func() {
		poller.Stop()
		cancel()
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.open[address] == box {
			delete(m.open, address)
		}
	}
}

func (m *mailboxes) poll(ctx context.Context, address string, box chan letter) {
	for read := []byte(nil); ctx.Err() == nil; _ = sleep.For(ctx, mailPoll) {
		// If the store fails, the call's lease cannot be confirmed either, and that ends it.
		stored, _ := m.opts.Store.Ledger(mailLedger).List(ctx, address)
		if stored[address] == nil || bytes.Equal(stored[address], read) {
			continue
		}
		read = stored[address]
		var l letter
		plain, err := m.opts.Sealer.Unseal(read, mailLedger+address)
		if err == nil && json.Unmarshal(plain, &l) == nil {
			trySend(box, l)
		}
	}
}

// handOver puts a letter into a mailbox of this replica, and reports whether there is one with room for it.
func (m *mailboxes) handOver(address string, l letter) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return trySend(m.open[address], l)
}

// post sends a letter to whichever replica listens at the address, if any does. The store keeps only the latest for an
// address, so repeating a message cannot fill it.
func (m *mailboxes) post(ctx context.Context, caller issuer.Caller, address string, l letter) error {
	if m.handOver(address, l) {
		return nil
	}
	plain, err := json.Marshal(l, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	sealed, _ := m.opts.Sealer.Seal(plain, mailLedger+address)
	m.opts.Issuer.CountStored(caller, len(address)+len(sealed))
	return m.opts.Store.Ledger(mailLedger).Put(withStoreAccount(ctx, caller), address, sealed, m.opts.Store.Now().Add(mailLife))
}

// trySend sends a value if the channel has room for it, and reports whether it had.
func trySend[T any](c chan T, value T) bool {
	select {
	case c <- value:
		return true
	default:
		return false
	}
}

// withStoreAccount returns a context whose use of the store counts against the caller's share.
func withStoreAccount(ctx context.Context, caller issuer.Caller) context.Context {
	return store.WithAccount(ctx, store.Account{
		Purpose: store.ForGrant, Agent: caller.Token.Agents[0], Family: binding.RootID(caller.Token.Session),
	})
}
