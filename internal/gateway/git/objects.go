package git

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// maxObjects bounds the index, which is all that grows in memory with a push.
	maxObjects = 300_000
	// maxParsedBytes bounds a commit, tree or tag, which is read whole. A file of any size streams.
	maxParsedBytes = 4 << 20
	// maxSteps bounds the work of checking a push, in commits visited and entries of trees read.
	maxSteps = 100 * maxObjects
)

var errTooComplex = errors.New("it is too much for the gateway to check; fetch first, or push fewer commits at once")

type objectID = plumbing.Hash

// object is where an object's content is kept.
type object struct {
	offset, size int64
	kind         plumbing.ObjectType
}

// objects holds, for the time of one push, its objects and those that checking it needed from the forge. Each is known
// by the hash of its content, so neither side can pass one off as another. They are kept inflated in a file.
type objects struct {
	ctx    context.Context
	config Config
	index  map[objectID]object
	// content has the objects, and size is its length. It is written through writer.
	content *os.File
	writer  *bufio.Writer
	size    int64
	steps   int
	// pushed is the pack as it came.
	pushed *os.File
}

func newObjects(ctx context.Context, config Config) (*objects, error) {
	content, err := tempFile()
	if err != nil {
		return nil, err
	}
	return &objects{
		ctx: ctx, config: config, index: map[objectID]object{},
		content: content, writer: bufio.NewWriterSize(diskWriter{content}, 64<<10),
	}, nil
}

func (o *objects) close() {
	// Nothing in the files is kept. Closing a nil file only fails.
	_, _ = o.content.Close(), o.pushed.Close()
}

// tempFile returns a file that has no name, so that not even a crash leaves anything behind.
func tempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "issuer-push-")
	if err == nil {
		err = os.Remove(file.Name())
	}
	if err != nil {
		return nil, errDisk()
	}
	return file, nil
}

func errDisk() error {
	return refusal.New(refusal.Unavailable,
		"The gateway cannot keep the push in its temporary folder, which is full or read-only; its operator can set TMPDIR.")
}

// diskWriter tells a fault of the gateway's disk from one of the push.
type diskWriter struct{ file *os.File }

func (w diskWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if err != nil {
		return n, errDisk()
	}
	return n, nil
}

// add stores the size bytes that write gives, and returns where they are.
func (o *objects) add(kind plumbing.ObjectType, size int64, write func(io.Writer) error) (object, error) {
	switch {
	case size < 0 || size > o.config.MaxInflatedBytes-o.size:
		return object{}, fmt.Errorf("its objects take more than %d bytes uncompressed (git.max_inflated_bytes); push fewer commits at once",
			o.config.MaxInflatedBytes)
	case kind != plumbing.BlobObject && size > maxParsedBytes:
		return object{}, fmt.Errorf("it has a %s of more than %d bytes", kind, maxParsedBytes)
	}
	hasher, start := plumbing.NewHasher(kind, size), o.size
	err := write(writerFunc(func(p []byte) (int, error) {
		if err := o.ended(); err != nil {
			return 0, err
		}
		o.size += int64(len(p))
		if o.size > start+size {
			return 0, errDamaged
		}
		_, _ = hasher.Write(p) // Writing to a hash cannot fail.
		return o.writer.Write(p)
	}))
	if err == nil && o.size != start+size {
		err = errDamaged
	}
	if err != nil {
		return object{}, err
	}
	added := object{start, size, kind}
	o.index[hasher.Sum()] = added
	return added, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (o *objects) has(id objectID) bool { return o.index[id].kind != plumbing.InvalidObject }

// open returns an object's content.
func (o *objects) open(at object) (*io.SectionReader, error) {
	return io.NewSectionReader(o.content, at.offset, at.size), o.writer.Flush()
}

// read returns the content of an object that must be of that kind, which is not a file.
func (o *objects) read(id objectID, kind plumbing.ObjectType) ([]byte, error) {
	at := o.index[id]
	if at.kind != kind {
		return nil, fmt.Errorf("%s is not a %s that the push or the forge has", id, kind)
	}
	// A tree's smallest entry takes about this many bytes.
	if err := o.work(1 + int(at.size/32)); err != nil {
		return nil, err
	}
	r, err := o.open(at)
	if err != nil {
		return nil, err
	}
	content := make([]byte, at.size)
	if _, err := io.ReadFull(r, content); err != nil {
		return nil, errDisk()
	}
	return content, nil
}

// work counts steps, and fails once there have been too many or the lease has ended.
func (o *objects) work(steps int) error {
	o.steps += steps
	if o.steps > maxSteps {
		return errTooComplex
	}
	return o.ended()
}

func (o *objects) ended() error {
	if o.ctx.Err() != nil {
		return refusal.New(refusal.InvalidToken,
			"The push was cut before any of it was sent, as its lease ended, git hung up or the issuer is stopping.")
	}
	return nil
}

// checkAllReachable refuses a pack with an object that none of the tips leads to. The forge would store and serve it,
// though no branch shows it and no rule was applied to it. A link to the wrong kind of object would hide one too.
func (o *objects) checkAllReachable(tips []objectID) (wrongKind error) {
	reached := make(map[objectID]struct{}, len(o.index))
	var next []objectID
	reach := func(id objectID, kind plumbing.ObjectType) {
		_, seen := reached[id]
		switch {
		case !o.has(id):
		case kind != plumbing.AnyObject && kind != o.index[id].kind:
			wrongKind = fmt.Errorf("its pack has the %s %s in the place of a %s", o.index[id].kind, id, kind)
		case !seen:
			reached[id] = struct{}{}
			next = append(next, id)
		}
	}
	for _, tip := range tips {
		reach(tip, plumbing.AnyObject)
	}
	for len(next) > 0 {
		id := next[len(next)-1]
		next = next[:len(next)-1]
		if err := o.eachLink(id, reach); err != nil {
			return err
		}
	}
	if hidden := len(o.index) - len(reached); hidden > 0 && wrongKind == nil {
		return fmt.Errorf("its pack has %d objects that belong to none of the pushed refs", hidden)
	}
	return wrongKind
}

// eachLink calls visit with every object that one refers to, and the kind that it must be.
func (o *objects) eachLink(id objectID, visit func(objectID, plumbing.ObjectType)) error {
	switch o.index[id].kind {
	case plumbing.CommitObject:
		c, err := o.commit(id)
		visit(c.tree, plumbing.TreeObject)
		for _, parent := range c.parents {
			visit(parent, plumbing.CommitObject)
		}
		return err
	case plumbing.TreeObject:
		return o.eachEntry(id, func(e entry) {
			switch e.mode & modeType {
			case modeFolder:
				visit(e.id, plumbing.TreeObject)
			case modeFile, modeLink: // A submodule's commit is in another repository.
				visit(e.id, plumbing.BlobObject)
			}
		})
	case plumbing.TagObject:
		target, kind, err := o.tagTarget(id)
		visit(target, kind)
		return err
	}
	return nil
}
