package storetest

import (
	"errors"

	"github.com/jitissuer/jit-issuer/internal/store"
)

func (s suite) accountRoundTrip() {
	const text = `Zoë's "mail"; -- ? $1 %`
	a := &store.PersonalAccount{
		Principal: "corp:" + text, Backend: "mail", ID: "c1", State: store.Connected, ChangedAt: epoch, Upstream: text, Client: text, Scope: text + "\x00",
		Sealed: []byte{0, 0xff}, KeyID: "k", RefreshAt: at(1), ExpiresAt: at(2), Refreshes: 3, RefreshedAt: at(4),
		Claim: "claim", NotBefore: at(5), DueAt: at(6), Failures: 7, Error: text, Doubtful: true, Caveat: text,
	}
	s.missing(s.read.PersonalAccount(a.Principal, a.Backend))
	s.write(func(tx store.Tx) { tx.PutPersonalAccount(a) })
	s.gives(a)(s.read.PersonalAccount(a.Principal, a.Backend))
	s.missing(s.read.PersonalAccount(a.Principal, "Mail"))
	s.missing(s.read.PersonalAccount("corp:%", a.Backend))

	erased := &store.PersonalAccount{Principal: a.Principal, Backend: a.Backend, State: store.Disconnected}
	undo := errors.New("undo")
	if err := s.stores[1].Update(s.Context(), func(tx store.Tx) error { tx.PutPersonalAccount(erased); return undo }); !errors.Is(err, undo) {
		s.Errorf("got %v", err)
	}
	s.write(func(tx store.Tx) {
		s.gives(a)(tx.LockPersonalAccount(a.Principal, a.Backend))
		s.missing(tx.LockPersonalAccount("corp:nobody", a.Backend))
		tx.PutPersonalAccount(erased)
	})
	s.gives([]*store.PersonalAccount{erased})(s.read.PersonalAccounts(store.AccountFilter{}))
}

func (s suite) accountFilters() {
	s.write(func(tx store.Tx) {
		for _, a := range []*store.PersonalAccount{
			{ID: "4", Principal: "corp:bob", Backend: "mail", KeyID: "old", DueAt: at(1)},
			{ID: "3", Principal: "corp:alice", Backend: "tracker", KeyID: "new", DueAt: at(3)},
			{ID: "2", Principal: "corp:alice", Backend: "mail", KeyID: "old", DueAt: at(2)},
			{ID: "1", Principal: "corp:Zoe", Backend: "tracker"}, // Names sort by their bytes.
		} {
			tx.PutPersonalAccount(a)
		}
	})
	for filter, want := range map[store.AccountFilter]string{
		{}: "1234", {Limit: 2}: "12", {Principal: "corp:alice"}: "23", {Principal: "corp:al"}: "", {Backend: "mail"}: "24", {KeyID: "old"}: "24",
		{Search: "ALI"}: "23", {Search: "track"}: "13", {Search: "%"}: "", {Search: "mail", AfterPrincipal: "corp:alice", AfterBackend: "mail"}: "4",
		{DueBy: at(0)}: "", {DueBy: at(2)}: "42", {DueBy: at(9), Limit: 1}: "4",
		{AfterPrincipal: "corp:alice", AfterBackend: "mail"}: "34", {AfterPrincipal: "corp:Zoe", AfterBackend: "tracker", Backend: "mail", Limit: 1}: "2",
	} {
		accounts, err := s.read.PersonalAccounts(filter)
		var got string
		for _, a := range accounts {
			got += a.ID
		}
		if err != nil || got != want {
			s.Errorf("%+v selects %q, %v; want %q", filter, got, err, want)
		}
	}
}

func (s suite) accountLock() {
	s.write(func(tx store.Tx) {
		tx.PutPersonalAccount(&store.PersonalAccount{Principal: "corp:alice", Backend: "mail"})
	})
	s.ok(errors.Join(s.race(64, func(_ int, tx store.Tx) error {
		a, err := tx.LockPersonalAccount("corp:alice", "mail")
		if err == nil {
			a.Refreshes++
			tx.PutPersonalAccount(a)
		}
		return err
	})...))
	s.gives(&store.PersonalAccount{Principal: "corp:alice", Backend: "mail", Refreshes: 64})(s.read.PersonalAccount("corp:alice", "mail"))
}
