// Package pack copies a git pack that a guest has made, and holds it to limits before git reads it.
// It checks only the framing and the sizes. Git checks the rest, in its own jail.
package pack

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The types of object that a pack may hold. A delta could expand without bound, so there is none.
const (
	typeCommit = 1
	typeTree   = 2
	typeBlob   = 3
	typeTag    = 4
)

// Limits bound all the packs that are copied with them, together.
type Limits struct {
	Objects int64
	// Bytes bounds the packs, and apart from that the sum of their objects' sizes.
	Bytes int64
	// Blob bounds one file. Other bounds one commit, tree or tag, which git holds in memory.
	Blob, Other int64
}

// A Copier reads packs that follow each other in a stream.
type Copier struct {
	limits Limits
	source *bufio.Reader
	sink   *bufio.Writer

	// These count against the limits: objects, the bytes of the packs, and the objects' sizes.
	objects, read, expanded int64
}

// NewCopier returns a Copier of the packs in a stream. It may read past the last pack.
func NewCopier(stream io.Reader, limits Limits) *Copier {
	const bufferSize = 256 << 10
	return &Copier{
		limits: limits,
		source: bufio.NewReaderSize(stream, bufferSize),
		sink:   bufio.NewWriterSize(nil, bufferSize),
	}
}

// Copy writes the next pack, and returns how many objects it has. hashSize is that of its checksum.
func (c *Copier) Copy(to io.Writer, hashSize int) (int64, error) {
	c.sink.Reset(to)
	count, err := c.copy(hashSize)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return 0, errors.New("the pack is cut short")
	}
	if err != nil {
		return 0, err
	}
	return count, c.sink.Flush()
}

func (c *Copier) copy(hashSize int) (int64, error) {
	var header [12]byte
	if _, err := io.ReadFull(c, header[:]); err != nil {
		return 0, err
	}
	if string(header[:8]) != "PACK\x00\x00\x00\x02" {
		return 0, errors.New("it is not a pack of version 2")
	}
	count := int64(binary.BigEndian.Uint32(header[8:]))
	c.objects += count
	if c.objects > c.limits.Objects {
		return 0, fmt.Errorf("it has over %d new objects", c.limits.Objects)
	}
	var inflater io.ReadCloser
	for range count {
		size, err := c.readHeader()
		if err != nil {
			return 0, err
		}
		if inflater == nil {
			inflater, err = zlib.NewReader(c)
		} else {
			err = inflater.(zlib.Resetter).Reset(c, nil)
		}
		if err != nil {
			return 0, err
		}
		found, err := io.Copy(io.Discard, io.LimitReader(inflater, size+1))
		if err != nil {
			return 0, err
		}
		if found != size {
			return 0, errors.New("an object's size is not what its header says")
		}
	}
	_, err := io.ReadFull(c, make([]byte, hashSize))
	return count, err
}

// readHeader returns an object's size, once that is within the limits.
func (c *Copier) readHeader() (int64, error) {
	b, err := c.ReadByte()
	if err != nil {
		return 0, err
	}
	kind := b >> 4 & 7
	size := int64(b & 15)
	for shift := 4; b&0x80 != 0; shift += 7 {
		if shift > 50 {
			return 0, errors.New("an object's size has too many digits")
		}
		b, err = c.ReadByte()
		if err != nil {
			return 0, err
		}
		size |= int64(b&0x7f) << shift
	}
	c.expanded += size
	switch {
	case kind != typeCommit && kind != typeTree && kind != typeBlob && kind != typeTag:
		return 0, errors.New("it has a delta, or an object of no known type")
	case kind == typeBlob && size > c.limits.Blob:
		return 0, fmt.Errorf("it has a file of over %d MiB", c.limits.Blob>>20)
	case kind != typeBlob && size > c.limits.Other:
		return 0, fmt.Errorf("it has a commit or a directory listing of over %d MiB", c.limits.Other>>20)
	case c.expanded > c.limits.Bytes:
		return 0, c.errTooLarge()
	}
	return size, nil
}

func (c *Copier) errTooLarge() error {
	return fmt.Errorf("it has over %d MiB of new objects", c.limits.Bytes>>20)
}

// Read reads from the stream, and also writes those bytes to the pack that is being copied.
func (c *Copier) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	c.read += int64(n)
	if c.read > c.limits.Bytes {
		return 0, c.errTooLarge()
	}
	if _, writeErr := c.sink.Write(p[:n]); writeErr != nil {
		return 0, writeErr
	}
	return n, err
}

// ReadByte is Read for one byte. With it, the inflater does not buffer, and so never reads past an object's end.
func (c *Copier) ReadByte() (byte, error) {
	b, err := c.source.ReadByte()
	if err != nil {
		return 0, err
	}
	c.read++
	if c.read > c.limits.Bytes {
		return 0, c.errTooLarge()
	}
	return b, c.sink.WriteByte(b)
}
