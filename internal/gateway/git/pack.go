package git

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
)

var errDamaged = errors.New("its pack is damaged or did not arrive whole")

// addPushed adds the pack that is the rest of a push, and returns that pack again.
func (o *objects) addPushed(body io.Reader) (_ io.Reader, err error) {
	if o.pushed, err = tempFile(); err != nil {
		return nil, err
	}
	size, err := o.addPack(o.pushed, func(w io.Writer) error {
		_, err := io.Copy(w, body)
		return err
	})
	return io.NewSectionReader(o.pushed, 0, size), err
}

// addFetched adds a pack from the forge, which write gives.
func (o *objects) addFetched(write func(io.Writer) error) error {
	file, err := tempFile()
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := o.addPack(file, write); err != nil {
		return fmt.Errorf("the forge's history, against which it is checked, cannot be used: %w", err)
	}
	return nil
}

// addPack keeps a pack in file, adds its objects, and returns its size.
func (o *objects) addPack(file *os.File, write func(io.Writer) error) (size int64, err error) {
	// ownErr is an error of the gateway's own, as against one of the connection.
	var ownErr error
	err = write(writerFunc(func(p []byte) (n int, _ error) {
		size += int64(len(p))
		if size > o.config.MaxPackBytes {
			ownErr = fmt.Errorf("its pack is larger than %d bytes (git.max_pack_bytes); push fewer commits at once", o.config.MaxPackBytes)
			return 0, ownErr
		}
		n, ownErr = diskWriter{file}.Write(p)
		return n, ownErr
	}))
	if err != nil {
		return 0, cmp.Or(ownErr, o.ended(), errDamaged)
	}
	return size, o.scan(io.NewSectionReader(file, 0, size))
}

// packed is an object, and its place in a pack, by which a delta can name it.
type packed struct {
	at int64
	object
}

// scan adds the objects of a pack that has nothing after its checksum. It takes the library's scanner and not its
// parser, which holds whole files in memory.
func (o *objects) scan(pack *io.SectionReader) error {
	scanner := packfile.NewScanner(pack)
	_, count, err := scanner.Header()
	if err != nil {
		return errDamaged
	}
	if int64(count) > int64(maxObjects-len(o.index)) {
		return fmt.Errorf("it needs more than %d objects; fetch first, or push fewer commits at once", maxObjects)
	}
	var earlier []packed
	deltas, buffer := bufio.NewReader(nil), make([]byte, 32<<10)
	for range count {
		header, err := scanner.NextObjectHeader()
		if err != nil {
			return errDamaged
		}
		added, err := o.addPacked(scanner, header, earlier, deltas, buffer)
		if err != nil {
			return err
		}
		earlier = append(earlier, packed{header.Offset, added})
	}
	if _, err := scanner.Checksum(); err != nil {
		return errDamaged
	}
	if end, err := scanner.SeekFromStart(0); err != nil || end != pack.Size() {
		return errDamaged
	}
	return nil
}

func (o *objects) addPacked(
	scanner *packfile.Scanner, header *packfile.ObjectHeader, earlier []packed, deltas *bufio.Reader, buffer []byte,
) (object, error) {
	stream, err := scanner.ReadObject()
	if err != nil {
		return object{}, errDamaged
	}
	defer stream.Close()
	content := &packedContent{r: stream, left: header.Length}
	var base object
	switch header.Type {
	case plumbing.CommitObject, plumbing.TreeObject, plumbing.BlobObject, plumbing.TagObject:
		return o.add(header.Type, header.Length, func(w io.Writer) error {
			_, err := io.CopyBuffer(w, content, buffer)
			return err
		})
	case plumbing.OFSDeltaObject:
		i, found := slices.BinarySearchFunc(earlier, header.OffsetReference, func(p packed, at int64) int { return cmp.Compare(p.at, at) })
		if !found {
			return object{}, errDamaged
		}
		base = earlier[i].object
	case plumbing.REFDeltaObject:
		if !o.has(header.Reference) {
			return object{}, errors.New("its pack is thin, so the gateway cannot read it; push with --no-thin")
		}
		base = o.index[header.Reference]
	default:
		return object{}, errDamaged
	}
	deltas.Reset(content)
	return o.addDelta(base, deltas, buffer)
}

// packedContent is one entry of a pack, inflated. It fails unless that has the length which its header gave.
type packedContent struct {
	r    io.Reader
	left int64
}

func (c *packedContent) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.left -= int64(n)
	if err != nil && (!errors.Is(err, io.EOF) || c.left != 0) {
		return 0, errDamaged
	}
	return n, err
}

// addDelta adds the object that a delta makes of base. A delta has both sizes, and then instructions: each inserts the
// bytes that follow it, or copies a range of base.
func (o *objects) addDelta(base object, delta *bufio.Reader, buffer []byte) (object, error) {
	source, err := o.open(base)
	if err != nil {
		return object{}, err
	}
	baseSize, baseErr := binary.ReadUvarint(delta)
	size, sizeErr := binary.ReadUvarint(delta)
	if baseErr != nil || sizeErr != nil || int64(baseSize) != base.size { //nolint:gosec // One that overflows is negative.
		return object{}, errDamaged
	}
	return o.add(base.kind, int64(size), func(w io.Writer) error { //nolint:gosec // add refuses a negative size.
		for {
			instruction, err := delta.ReadByte()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil || instruction == 0 {
				return errDamaged
			}
			length := int64(instruction)
			from := io.LimitReader(delta, length)
			if instruction&0x80 != 0 {
				var offset int64
				if offset, length, err = readRange(delta, instruction); err != nil {
					return errDamaged
				}
				from = io.NewSectionReader(source, offset, length)
			}
			n, err := io.CopyBuffer(w, from, buffer)
			if err == nil && n != length {
				err = errDamaged
			}
			if err := cmp.Or(err, o.work(1)); err != nil {
				return err
			}
		}
	})
}

// readRange reads what a copying instruction copies. Its seven low bits say which bytes follow: up to four of the
// offset and three of the length, lowest first.
func readRange(delta io.ByteReader, instruction byte) (offset, length int64, err error) {
	var bytes int64
	for i := range 7 {
		if instruction&(1<<i) != 0 {
			b, err := delta.ReadByte()
			if err != nil {
				return 0, 0, err
			}
			bytes |= int64(b) << (8 * i)
		}
	}
	return bytes & 0xffffffff, cmp.Or(bytes>>32, 0x10000), nil
}
