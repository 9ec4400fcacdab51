package account

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// emptyStore has no accounts, and counts the times that they are listed.
type emptyStore struct {
	store.Store
	lists int
}

func (*emptyStore) Now() time.Time { return time.Now() }

func (s *emptyStore) Read(context.Context) store.Reader { return emptyReader{of: s} }

type emptyReader struct {
	store.Reader
	of *emptyStore
}

func (r emptyReader) PersonalAccounts(store.AccountFilter) ([]*store.PersonalAccount, error) {
	r.of.lists++
	return nil, nil
}

func TestResumeSeldomReadsTheStoreIfNoBackendUsesAccounts(t *testing.T) {
	const calls = 90
	for want, providers := range map[int]map[string]*Provider{calls: {"mail": {}}, 2: nil} {
		synctest.Test(t, func(t *testing.T) {
			st := &emptyStore{}
			k := New(Options{Store: st, Providers: providers})
			defer k.Close()
			for range calls {
				expect.OK(t, k.Resume(t.Context()))
				time.Sleep(ResumeEvery)
			}
			if st.lists != want {
				t.Errorf("with %d providers it listed the accounts %d times, want %d", len(providers), st.lists, want)
			}
		})
	}
}
