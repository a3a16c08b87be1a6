package main

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/bundle"
	"quoll/schemas/fsdjob"
)

// unpackBundle unpacks what `quoll cp` brings out of a guest into an empty directory. It makes only new files,
// directories and symlinks, and follows no symlink, so nothing that it has made can redirect what comes later.
func unpackBundle(stream io.Reader, dir int, limits fsdjob.Limits) error {
	archive := tar.NewReader(bufio.NewReaderSize(stream, 256<<10))
	left := limits
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("what the guest sent is damaged: %w", err)
		}
		left.Files--
		if left.Files < 0 {
			return fmt.Errorf("it has more than %d files; --max-files raises that", limits.Files)
		}
		left.Bytes -= header.Size
		if left.Bytes < 0 {
			return fmt.Errorf("it has more than %d bytes; --max-size raises that", limits.Bytes)
		}
		path, err := tree.Split(strings.TrimSuffix(header.Name, "/"))
		if err != nil || path[0] != bundle.Top || len(path) > tree.MaxDepth {
			return fmt.Errorf("the guest sent a file named %.200q", header.Name)
		}
		err = tree.WithEntry(dir, path, func(e tree.Entry) error { return extract(e, header, archive) })
		if err != nil {
			return fmt.Errorf("%.200q: %w", strings.Join(path[1:], "/"), err)
		}
	}
}

func extract(e tree.Entry, header *tar.Header, contents io.Reader) error {
	mode := uint32(header.Mode) & 0o777
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.Mkdirat(e.Dir, e.Name, mode|0o700)
	case tar.TypeSymlink:
		return unix.Symlinkat(header.Linkname, e.Dir, e.Name)
	case tar.TypeReg:
		file, err := e.Create(0o600)
		if err != nil {
			return err
		}
		fillErr := fillFile(file, contents, mode, header.ModTime)
		return errors.Join(fillErr, file.Close())
	default:
		return errors.New("it is not a file, a folder or a link")
	}
}

func fillFile(file *os.File, contents io.Reader, mode uint32, modified time.Time) error {
	// The wrapper hides File.ReadFrom, which tries system calls that the jail does not allow.
	if _, err := io.Copy(struct{ io.Writer }{file}, contents); err != nil {
		return err
	}
	fd := int(file.Fd())
	if err := unix.Fchmod(fd, mode); err != nil {
		return err
	}
	stamp := unix.NsecToTimespec(modified.UnixNano())
	return tree.SetTimes(fd, [2]unix.Timespec{stamp, stamp})
}
