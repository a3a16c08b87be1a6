package main

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/bundle"
	"quoll/schemas/job"
)

// unpack makes only new files, folders and links, so nothing that it has made can redirect what follows.
func unpack(stream io.Reader, folder int, left job.Limits) error {
	limits, archive := left, tar.NewReader(bufio.NewReaderSize(stream, 256<<10))
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("what the guest sent is damaged: %w", err)
		}
		if left.Files--; left.Files < 0 {
			return fmt.Errorf("it has more than %d files; --max-files raises that", limits.Files)
		} else if left.Bytes -= header.Size; left.Bytes < 0 {
			return fmt.Errorf("it has more than %d bytes; --max-size raises that", limits.Bytes)
		}
		path, err := tree.Split(strings.TrimSuffix(header.Name, "/"))
		if err != nil || path[0] != bundle.Top || len(path) > tree.MaxDepth {
			return fmt.Errorf("the guest sent a file named %.200q", header.Name)
		}
		if err := tree.WithEntry(folder, path, func(e tree.Entry) error { return place(e, header, archive) }); err != nil {
			return fmt.Errorf("%.200q: %w", strings.Join(path[1:], "/"), err)
		}
	}
}

func place(e tree.Entry, header *tar.Header, contents io.Reader) error {
	mode := uint32(header.Mode) & 0o777
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.Mkdirat(e.Dir, e.Name, mode|0o700)
	case tar.TypeSymlink:
		return unix.Symlinkat(header.Linkname, e.Dir, e.Name)
	case tar.TypeReg:
	default:
		return errors.New("it is not a file, a folder or a link")
	}
	file, err := e.Create(0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(struct{ io.Writer }{file}, contents) // The wrapper hides calls that the jail lacks.
	fd, changed := int(file.Fd()), unix.NsecToTimespec(header.ModTime.UnixNano())
	return errors.Join(err, unix.Fchmod(fd, mode), tree.SetTimes(fd, [2]unix.Timespec{changed, changed}), file.Close())
}
