// Command image is the one-shot fsd that turns a root file system tarball into a disk.
// The tarball may be hostile, and none of it is unpacked on the host.
package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"quoll/schemas/link"
	"quoll/schemas/logs"
)

// These bound what a small archive can unpack to.
const (
	maxBytes   = 64 << 30
	maxEntries = 4 << 20
)

func main() {
	logs.Stderr.Exit(convert(link.InheritedFile("archive"), link.InheritedFile("disk")))
}

func convert(archive io.Reader, disk io.ReadWriteSeeker) error {
	plain, err := decompress(bufio.NewReaderSize(archive, 1<<20))
	if err != nil {
		return damaged(err)
	}
	checked, sink := io.Pipe()
	defer checked.Close()
	go func() { sink.CloseWithError(check(plain, tar.NewWriter(sink))) }()
	if err := tar2ext4.Convert(checked, disk, tar2ext4.MaximumDiskSize(2*maxBytes)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, checked)
	return err
}

func decompress(r *bufio.Reader) (io.Reader, error) {
	magic, _ := r.Peek(6) // What is shorter is no tarball either.
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(r)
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

// check copies the archive within the limits, and refuses one that is no root file system.
func check(plain io.Reader, out *tar.Writer) error {
	in := tar.NewReader(plain)
	top := map[string]bool{}
	for entries, size := 0, int64(0); ; entries++ {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return damaged(err)
		}
		if size += min(header.Size, maxBytes+1); size > maxBytes || entries == maxEntries {
			return fmt.Errorf("it holds more than %d GiB or %d files", maxBytes>>30, maxEntries)
		}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader:
			continue
		case tar.TypeGNUSparse, tar.TypeCont:
			header.Typeflag = tar.TypeReg
		}
		first, _, _ := strings.Cut(path.Clean("/" + header.Name)[1:], "/")
		top[first], header.Format = true, tar.FormatPAX
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return damaged(err)
		}
	}
	// A compressed stream's checksum is at its very end.
	if _, err := io.Copy(io.Discard, io.LimitReader(plain, 1<<30)); err != nil {
		return damaged(err)
	}
	if err := judge(top); err != nil {
		return err
	}
	return out.Close()
}

// judge takes the names at the top of the archive.
func judge(top map[string]bool) error {
	delete(top, "")
	switch {
	case top["bin"] || top["usr"] || top["sbin"] || top["etc"]:
		return nil
	case top["oci-layout"] || top["manifest.json"]:
		return errors.New("it is a container image with layers, and this release imports only a root file system: make one with `docker export`")
	case len(top) == 0:
		return errors.New("it is empty")
	}
	return errors.New("it has no bin, sbin, usr or etc at its top; pack the root's contents, as in `tar -C ROOT -cf FILE .`")
}
