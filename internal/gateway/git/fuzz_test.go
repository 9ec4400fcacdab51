package git

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1" //nolint:gosec // It is git's checksum.
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

var one, two = strings.Repeat("1", 40), strings.Repeat("2", 40)

// Whatever is accepted goes to the forge in a form that reads the same again, and names only valid refs.
func FuzzReadPushRequest(f *testing.F) {
	var m message
	m.lines("shallow "+one, one+" "+two+" refs/heads/a\x00 report-status-v2 side-band-64k push-options agent=git/2", two+" "+one+" refs/tags/v1")
	m.section()
	m.section("ci.skip")
	f.Add(m.Bytes())
	f.Add([]byte(flush))
	f.Fuzz(func(t *testing.T, text []byte) {
		request, err := readPushRequest(bytes.NewReader(text))
		if err != nil || len(request.updates) == 0 {
			return
		}
		sent := request.encode()
		again, err := readPushRequest(sent)
		if err != nil || !reflect.DeepEqual(request, again) || sent.Len() > 0 {
			t.Fatalf("%+v became %+v, %v", request, again, err)
		}
		for _, u := range request.updates {
			if !strings.HasPrefix(u.ref, "refs/") || strings.ContainsAny(u.ref, " \x00\n*") {
				t.Fatalf("accepted %q", u.ref)
			}
		}
		for _, outcome := range request.outcomes(request.rejection(func(update) string { return "no" })) {
			if outcome != "rejected by the forge: no" {
				t.Fatalf("a rejection reads as %q", outcome)
			}
		}
	})
}

func FuzzLimitCapabilities(f *testing.F) {
	var m message
	m.section("# service=" + receivePack)
	m.section(one + " refs/heads/main\x00report-status push-cert=1 agent=git/2")
	f.Add(m.Bytes())
	f.Fuzz(func(t *testing.T, text []byte) {
		out, err := limitCapabilities(bytes.NewReader(text), receivePack)
		if err != nil {
			return
		}
		_, offered, _ := strings.Cut(out.String(), "\x00")
		if strings.Contains(" "+offered, " push-cert") || !strings.HasSuffix(offered, "no-thin\n") {
			t.Fatalf("git is offered %q", offered)
		}
	})
}

type packEntry struct {
	kind plumbing.ObjectType
	// base is that of a delta.
	base    objectID
	content []byte
}

func packOf(entries ...packEntry) []byte {
	pack := bytes.NewBufferString("PACK\x00\x00\x00\x02")
	pack.Write([]byte{0, 0, byte(len(entries) >> 8), byte(len(entries))}) //nolint:gosec // They are few.
	deflate := zlib.NewWriter(pack)
	for _, e := range entries {
		size := len(e.content)
		head := byte(e.kind)<<4 | byte(size&15) //nolint:gosec // A kind has three bits.
		for size >>= 4; size > 0; size >>= 7 {
			pack.WriteByte(head | 0x80)
			head = byte(size & 0x7f)
		}
		pack.WriteByte(head)
		if e.kind == plumbing.REFDeltaObject {
			pack.Write(e.base[:])
		}
		deflate.Reset(pack)
		_, _ = deflate.Write(e.content)
		_ = deflate.Close()
	}
	sum := sha1.Sum(pack.Bytes()) //nolint:gosec // It is git's checksum.
	return append(pack.Bytes(), sum[:]...)
}

const testInflatedBytes = 1 << 20

func emptyObjects(t *testing.T) *objects {
	held, err := newObjects(t.Context(), Config{MaxPackBytes: 1 << 20, MaxInflatedBytes: testInflatedBytes})
	expect.OK(t, err)
	t.Cleanup(held.close)
	return held
}

// A pack is kept within its limit, and each object under the hash of its content.
func FuzzPack(f *testing.F) {
	blob := packEntry{kind: plumbing.BlobObject, content: []byte("a file's text")}
	id := plumbing.ComputeHash(blob.kind, blob.content)
	f.Add(packOf(blob, packEntry{plumbing.REFDeltaObject, id, packfile.DiffDelta(blob.content, []byte("a file's other text"))}))
	f.Add(packOf(packEntry{kind: plumbing.TreeObject, content: append([]byte("100644 a\x00"), id[:]...)}))
	f.Fuzz(func(t *testing.T, pack []byte) {
		held := emptyObjects(t)
		_, _ = held.addPushed(bytes.NewReader(pack)) // What it kept before an error must be right too.
		for id, at := range held.index {
			r, err := held.open(at)
			expect.OK(t, err)
			content, err := io.ReadAll(r)
			if err != nil || plumbing.ComputeHash(at.kind, content) != id || at.offset+at.size > testInflatedBytes {
				t.Fatalf("%s is kept as %+v: %v", id, at, err)
			}
		}
	})
}

// A delta gives what the library makes of it in memory.
func FuzzDelta(f *testing.F) {
	base := bytes.Repeat([]byte("0123456789abcdefghij"), 20)
	f.Add(base, packfile.DiffDelta(base, append(append([]byte("new "), base[100:]...), base[:90]...)))
	f.Fuzz(func(t *testing.T, base, delta []byte) {
		held := emptyObjects(t)
		_, err := held.addPushed(bytes.NewReader(packOf(packEntry{kind: plumbing.BlobObject, content: base},
			packEntry{plumbing.REFDeltaObject, plumbing.ComputeHash(plumbing.BlobObject, base), delta})))
		if err != nil || len(base) == 0 {
			return
		}
		want, err := packfile.PatchDelta(base, delta)
		if err == nil && !held.has(plumbing.ComputeHash(plumbing.BlobObject, want)) {
			t.Fatalf("the result is not %q", want)
		}
	})
}

// An object's links are all written in it.
func FuzzLinks(f *testing.F) {
	f.Add(uint8(0), []byte("tree "+one+"\nparent "+two+"\nauthor A\n\nText"))
	f.Add(uint8(1), []byte("100644 a\x00"+one[:20]))
	f.Add(uint8(3), []byte("object "+one+"\ntype commit\n"))
	f.Fuzz(func(t *testing.T, n uint8, content []byte) {
		held, kind := emptyObjects(t), plumbing.ObjectType(n%4+1) //nolint:gosec // It is 1 to 4.
		if _, err := held.addPushed(bytes.NewReader(packOf(packEntry{kind: kind, content: content}))); err != nil {
			return
		}
		var links []objectID
		if held.eachLink(plumbing.ComputeHash(kind, content), func(id objectID, _ plumbing.ObjectType) { links = append(links, id) }) != nil {
			return
		}
		for _, id := range links {
			if !bytes.Contains(content, id[:]) && !bytes.Contains(content, []byte(id.String())) {
				t.Fatalf("%s is not in %q", id, content)
			}
		}
	})
}

// Forty small trees name a trillion files.
func TestATreeBombIsComparedOnce(t *testing.T) {
	blob := packEntry{kind: plumbing.BlobObject, content: []byte("x")}
	entries, id, mode := []packEntry{blob}, plumbing.ComputeHash(blob.kind, blob.content), "100644"
	for range 40 {
		content := []byte(mode + " a\x00" + string(id[:]) + mode + " b\x00" + string(id[:]))
		entries, id, mode = append(entries, packEntry{kind: plumbing.TreeObject, content: content}), plumbing.ComputeHash(plumbing.TreeObject, content), "40000"
	}
	held := emptyObjects(t)
	_, err := held.addPushed(bytes.NewReader(packOf(entries...)))
	expect.OK(t, err)
	expect.OK(t, held.checkAllReachable([]objectID{id}))
	for pattern, want := range map[string]string{"**/CODEOWNERS": "", "**/b/a/b/a": "b/a/b/a"} {
		got, err := newPathRules([]string{pattern}).difference(newHistory(held, nil), [2]objectID{id})
		if err != nil || got != want || held.steps > 1000 {
			t.Errorf("%s: got %q, %v after %d steps", pattern, got, err, held.steps)
		}
	}
}
