package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// These bound what a small archive can unpack to: by itself, and again in all its layers together.
const (
	maxBytes   = 64 << 30
	maxEntries = 4 << 20

	// maxPadding is what may follow the end of an archive.
	maxPadding = 1 << 30
)

// A spool holds the contents of many files, end to end, in one file of the host's.
type spool struct {
	file *os.File
	out  *bufio.Writer
	end  int64

	bytesLeft, entriesLeft int64
}

// An entry is a member of an archive, with the offset of its contents in the spool.
type entry struct {
	*tar.Header
	offset int64
}

func newSpool(file *os.File) *spool {
	s := &spool{file: file, out: bufio.NewWriterSize(file, 1<<20)}
	s.renewLimits()
	return s
}

func (s *spool) renewLimits() {
	s.bytesLeft = maxBytes
	s.entriesLeft = maxEntries
}

func (s *spool) open(e entry) io.Reader { return io.NewSectionReader(s.file, e.offset, e.Size) }

// read takes in a whole archive, and returns the digest of it unpacked.
func (s *spool) read(archive io.Reader) (entries []entry, digest string, _ error) {
	plain, err := decompress(bufio.NewReaderSize(archive, 1<<20))
	if err != nil {
		return nil, "", damaged(err)
	}
	hash := sha256.New()
	plain = io.TeeReader(plain, hash)
	in := tar.NewReader(plain)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // The tree keeps every name inside its root.
			return nil, "", damaged(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		stored, err := s.store(header, in)
		if err != nil {
			return nil, "", err
		}
		entries = append(entries, stored)
	}
	// A compressed stream's checksum is at its very end.
	if _, err := io.Copy(io.Discard, io.LimitReader(plain, maxPadding)); err != nil {
		return nil, "", damaged(err)
	}
	return entries, fmt.Sprintf("sha256:%x", hash.Sum(nil)), s.out.Flush()
}

// store appends one file's contents to the spool, within the limits.
func (s *spool) store(header *tar.Header, contents io.Reader) (entry, error) {
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		header.Typeflag = tar.TypeReg
	default:
		header.Size = 0
	}
	if header.Size > s.bytesLeft || s.entriesLeft <= 0 {
		return entry{}, fmt.Errorf("it holds more than %d GiB or %d files", maxBytes>>30, maxEntries)
	}
	stored := entry{Header: header, offset: s.end}
	s.end += header.Size
	s.bytesLeft -= header.Size
	s.entriesLeft--
	_, err := io.CopyN(s.out, contents, header.Size)
	isDiskFull := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
	if err != nil && !isDiskFull {
		return entry{}, damaged(err)
	}
	return stored, err
}

func decompress(r *bufio.Reader) (io.Reader, error) {
	magic, _ := r.Peek(6) // What is shorter is no tarball either.
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ")):
		return xz.NewReader(r)
	case bytes.HasPrefix(magic, []byte("BZh")):
		return bzip2.NewReader(r), nil
	}
	return r, nil
}

func damaged(err error) error {
	return fmt.Errorf("it is not a whole tar archive, plain or in gzip, zstd, xz or bzip2: %w", err)
}
