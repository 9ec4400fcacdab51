package storetest

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/jitissuer/jit-issuer/internal/store"
)

func (s suite) familyLock() {
	s.write(func(tx store.Tx) { tx.CreateSession(session("s1")) })
	s.ok(errors.Join(s.race(64, func(_ int, tx store.Tx) error {
		root, err := tx.LockFamily("s1")
		if err == nil {
			root.Turn.N++
			tx.SaveSession(root)
		}
		return err
	})...))
	root, err := s.read.Session("s1")
	s.gives(64)(root.Turn.N, err)
}

// tryLockFamilies loses a count if a root comes back without its lock.
func (s suite) tryLockFamilies() {
	s.write(func(tx store.Tx) { tx.CreateSession(session("s1")) })
	var counted atomic.Int64
	s.ok(errors.Join(s.race(64, func(i int, tx store.Tx) error {
		if i%4 == 0 {
			if _, err := tx.LockFamily("s1"); err != nil {
				return err
			}
		}
		locked, err := tx.TryLockFamilies([]string{"s1", "gone"})
		if !slices.Contains(locked, "s1") {
			return err
		}
		root, err := tx.Session("s1")
		if err == nil {
			root.Turn.N++
			counted.Add(1)
			tx.SaveSession(root)
		}
		return err
	})...))
	root, err := s.read.Session("s1")
	if s.gives(counted.Load())(int64(root.Turn.N), err); root.Turn.N < 16 {
		s.Errorf("those who held the lock counted only %d", root.Turn.N)
	}
}

// admissionLock checks that each session either saw a block that was set without any lock, or is seen by whoever takes
// the exclusive lock afterwards.
func (s suite) admissionLock() {
	opened := make(chan error)
	go func() {
		opened <- errors.Join(s.race(64, func(i int, tx store.Tx) error {
			tx.LockAdmission(false)
			blocks, err := tx.Blocks(epoch)
			if len(blocks) == 0 {
				tx.CreateSession(session(fmt.Sprint("s", i)))
			}
			return err
		})...)
	}()
	for n := 0; n == 0; {
		var err error
		n, err = s.read.CountSessions(store.SessionFilter{})
		s.ok(err)
	}
	ctx := store.WithAccount(s.Context(), store.Account{Purpose: store.ForAdmin})
	s.ok(s.stores[0].Update(ctx, func(tx store.Tx) error {
		tx.PutBlock(&store.Block{ID: "b1", ExpiresAt: at(10)})
		return nil
	}))
	var seen int
	err := store.ErrBusy
	for errors.Is(err, store.ErrBusy) {
		err = s.stores[0].Update(ctx, func(tx store.Tx) (err error) {
			tx.LockAdmission(true)
			seen, err = tx.CountSessions(store.SessionFilter{})
			return err
		})
	}
	s.ok(errors.Join(err, <-opened))
	s.gives(seen)(s.read.CountSessions(store.SessionFilter{}))
}

func (s suite) useOnce() {
	useAll := func() (int32, error) {
		var fresh atomic.Int32
		errs := s.race(32, func(i int, tx store.Tx) error {
			ok, err := tx.UseOnce([16]byte{[]byte{0, 0x0f, 0x80, 0xff}[i/8], 0xff}, at(10))
			if ok {
				fresh.Add(1)
			}
			return err
		})
		return fresh.Load(), errors.Join(errs...)
	}
	s.gives(int32(4))(useAll())
	s.ok(s.stores[0].Forget(s.Context(), at(10)))
	s.gives(int32(0))(useAll())
	s.ok(s.stores[0].Forget(s.Context(), at(11)))
	s.gives(int32(4))(useAll())
}
