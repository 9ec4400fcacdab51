package tokens

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func newKeyring(t testing.TB, now func() time.Time) *Keyring {
	return must(CreateKeyring(t.TempDir(), now))
}

func TestReplicasRacingAtFirstStartShareKeys(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data", "keys")
	if _, err := OpenKeyring(dir, atStart); !errors.Is(err, ErrNoKeys) {
		t.Fatalf("before the first start: %v", err)
	}
	ids := make([]string, 16)
	var wg sync.WaitGroup
	for i := range ids {
		wg.Go(func() { ids[i] = must(CreateKeyring(dir, atStart)).ActiveID() })
	}
	wg.Wait()
	if ids = slices.Compact(ids); !slices.Equal(ids, must(OpenKeyring(dir, atStart)).IDs()) {
		t.Errorf("the replicas have the keys %v", ids)
	}
	entries := must(os.ReadDir(dir))
	if len(entries) != 1 || must(entries[0].Info()).Mode() != 0o600 {
		t.Errorf("want one private file, got %v", entries)
	}
}

func TestDamagedKeyFileIsReportedAndKept(t *testing.T) {
	other := decode(read(keyPath(newKeyring(t, atStart).dir, 0)))
	change := func(changes object) func([]byte) []byte {
		return func(data []byte) []byte { return encode(with(decode(data), changes)) }
	}
	for name, c := range map[string]struct {
		damage func([]byte) []byte
		want   string
	}{
		"empty":               {func([]byte) []byte { return nil }, "damaged"},
		"cut":                 {func(data []byte) []byte { return data[:len(data)/2] }, "damaged"},
		"another signing key": {change(object{"signing_key": other["signing_key"]}), "do not match"},
		"another sealing key": {change(object{"sealing_key": other["sealing_key"]}), "do not match"},
		"another id":          {change(object{"id": other["id"]}), "do not match"},
		"no sealing key":      {change(object{"sealing_key": nil}), "do not match"},
		"newer format":        {change(object{"version": 2}), "upgrade"},
		"BOM and CRLF": {func(data []byte) []byte {
			return append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKeyring(t, atStart)
			path := keyPath(k.dir, 0)
			damaged := c.damage(read(path))
			put(t, path, damaged)
			_, err := CreateKeyring(k.dir, atStart)
			expect(t, err, c.want)
			expect(t, k.Reload(), c.want)
			if !bytes.Equal(read(path), damaged) {
				t.Error("the file was replaced")
			}
			expect(t, k.Verify("t", must(k.Sign("t", object{})).Reveal(), &object{}), "")
		})
	}
}

func TestLostOrSwappedKeyFileIsNoticed(t *testing.T) {
	k := newKeyring(t, atStart)
	must(k.Rotate(0))
	ids := k.IDs()
	second := read(keyPath(k.dir, 1))

	put(t, keyPath(k.dir, 1), read(keyPath(newKeyring(t, atStart).dir, 0)))
	expect(t, k.Reload(), "swapped")
	put(t, keyPath(k.dir, 1), read(keyPath(k.dir, 0)))
	expect(t, k.Reload(), "copy")
	expect(t, os.Remove(keyPath(k.dir, 1)), "")
	expect(t, k.Reload(), "gone")
	put(t, keyPath(k.dir, 1), second)
	expect(t, k.Reload(), "")

	expect(t, os.Remove(keyPath(k.dir, 0)), "")
	_, err := CreateKeyring(k.dir, atStart)
	expect(t, err, "key-0001.json is missing")
	if !slices.Equal(k.IDs(), ids) {
		t.Errorf("the keys became %v", k.IDs())
	}
}

func TestRotationAndRetirement(t *testing.T) {
	var c clock
	k := newKeyring(t, c.now)
	replica := must(OpenKeyring(k.dir, c.now))
	authority := NewAuthority(issuerURL, replica)
	old := k.ActiveID()
	token := must(authority.Mint(turnToken, start)).Reveal()
	checkpoint := must(k.Sign("checkpoint", object{})).Reveal()
	sealed, _ := k.Seal([]byte("x"), "")
	expect(t, k.Retire(old), "in use")
	expect(t, k.Retire("typo"), "no key")
	_, err := k.Rotate(-time.Second)
	expect(t, err, "0s or more")

	next := must(k.Rotate(time.Minute))
	if k.ActiveID() != old || !bytes.Contains(k.JWKS(), []byte(next.ID)) {
		t.Fatal("the new key must be published and not yet used")
	}
	expect(t, k.Retire(old), "in use")
	expect(t, k.Retire(next.ID), "in use")

	c.advance(time.Minute)
	newer, id := k.Seal([]byte("y"), "")
	if id != next.ID || string(must(replica.Unseal(newer, ""))) != "y" || string(must(replica.Unseal(sealed, ""))) != "x" {
		t.Fatal("a replica that has not reloaded must read both generations")
	}
	must(authority.Parse(token, start))
	sibling := must(authority.Mint(turnToken, start)).Reveal()

	expect(t, k.Retire(old), "")
	expect(t, k.Retire(old), "")
	expect(t, replica.Reload(), "")
	_, err = authority.Parse(token, start)
	expect(t, err, "retired")
	must(authority.Parse(sibling, start))
	_, err = replica.Unseal(sealed, "")
	expect(t, err, "retired")
	expect(t, must(OpenKeyring(k.dir, c.now)).Verify("checkpoint", checkpoint, &object{}), "")
	if file := decode(read(keyPath(k.dir, 0))); file["signing_key"] != nil || file["sealing_key"] != nil || bytes.Contains(replica.JWKS(), []byte(old)) {
		t.Error("the retired key is still on disk or published")
	}
	want := []KeyInfo{{ID: old, ActiveFrom: start, SupersededAt: c.now(), Retired: true}, {ID: next.ID, ActiveFrom: c.now()}}
	if diff := cmp.Diff(want, replica.List()); diff != "" {
		t.Error(diff)
	}
	c.advance(-time.Hour)
	if replica.ActiveID() != next.ID {
		t.Error("a replica whose clock is behind chose the retired key")
	}
}

func TestUnknownKeyIDsReloadOncePerSecond(t *testing.T) {
	var c clock
	k := newKeyring(t, c.now)
	replica := must(OpenKeyring(k.dir, c.now))
	expect(t, replica.Verify("t", must(newKeyring(t, c.now).Sign("t", object{})).Reveal(), &object{}), "not signed by")
	must(k.Rotate(0))
	token := must(k.Sign("t", object{})).Reveal()
	expect(t, replica.Verify("t", token, &object{}), "not signed by")
	c.advance(time.Second)
	expect(t, replica.Verify("t", token, &object{}), "")
	expect(t, replica.Verify("other", token, &object{}), "typ")
	expect(t, replica.Verify("t", signedAs(must(NewKey()), object{"alg": "ES256", "typ": "t", "kid": k.ActiveID()}, []byte("{}")), &object{}), "signature")
}

func TestSealedValuesAreBoundAndWhole(t *testing.T) {
	k := newKeyring(t, atStart)
	plain := []byte("a planted secret")
	sealed, _ := k.Seal(plain, "lease 1")
	again, _ := k.Seal(plain, "lease 1")
	if bytes.Contains(sealed, plain) || bytes.Equal(sealed[:sealPrefixSize], again[:sealPrefixSize]) {
		t.Error("each value must be hidden under a key of its own")
	}
	if got := must(k.Unseal(sealed, "lease 1")); !bytes.Equal(got, plain) {
		t.Errorf("got %q", got)
	}
	_, err := k.Unseal(sealed, "lease 2")
	expect(t, err, "another record")
	_, err = newKeyring(t, atStart).Unseal(sealed, "lease 1")
	expect(t, err, "missing")
	for i := range sealed {
		flipped := bytes.Clone(sealed)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, sealed[:i]} {
			_, err := k.Unseal(damaged, "lease 1")
			expect(t, err, "sealed")
		}
	}
}

func TestKeyringPrintsNoKey(t *testing.T) {
	k := newKeyring(t, atStart)
	for _, verb := range []string{"%v", "%+v", "%d", "%x", "%s"} {
		if bytes.Contains(fmt.Appendf(nil, verb, k), fmt.Appendf(nil, verb, k.all()[0].SealingKey)) {
			t.Errorf("%s prints the sealing key", verb)
		}
	}
}
