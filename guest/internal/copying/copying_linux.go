// Package copying is the guest's end of `quoll cp` and `quoll image commit`.
package copying

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/guest/internal/run"
	"quoll/internal/bundle"
)

// Main runs the command that the arguments name, if they name one, and then exits.
func Main(args []string) {
	var err error
	switch {
	case len(args) == 2 && args[0] == bundle.PackArgument:
		err = pack(args[1])
	case len(args) == 4 && args[0] == bundle.UnpackArgument:
		err = unpack(os.Stdin, args[1], args[2], args[3])
	case len(args) == 3 && args[0] == bundle.PreserveArgument:
		var status int
		if status, err = preserve(args[1], args[2]); err == nil {
			os.Exit(status)
		}
	case len(args) == 1 && args[0] == bundle.RootArgument:
		err = packRoot(os.Stdout)
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func pack(path string) error {
	source := bundle.Source{Folder: unix.AT_FDCWD, Name: path}
	fmt.Fprintln(os.Stderr, source.Size())
	return source.Pack(os.Stdout, func(path string) {
		fmt.Fprintf(os.Stderr, "left out %s, which is not a file, a folder or a link\n", path)
	})
}

func unpack(from io.Reader, source, destination, user string) error {
	owner, err := run.LookUpUser(user)
	archive := tar.NewReader(bufio.NewReaderSize(from, 128<<10))
	for target := ""; err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil && target == "" {
			target, err = findTarget(source, header, destination)
		}
		if err == nil {
			err = place(target+strings.TrimPrefix(header.Name, bundle.Top), header, archive, owner)
		}
	}
	return err
}

func findTarget(source string, top *tar.Header, destination string) (string, error) {
	kinds := map[bool]bundle.Kind{false: bundle.File, true: bundle.Folder}
	there := bundle.Absent
	if info, err := os.Stat(destination); err == nil {
		there = kinds[info.IsDir()]
	}
	name, err := bundle.Target(source, kinds[top.Typeflag == tar.TypeDir], destination, there)
	if resolved, absent := filepath.EvalSymlinks(destination); absent == nil {
		destination = resolved
	}
	return filepath.Join(destination, name), err
}

// place leaves a folder that exists as it is. It replaces any other file, once the new one is whole.
func place(path string, header *tar.Header, contents io.Reader, owner run.User) (err error) {
	old, absent := os.Lstat(path)
	if isFolder := header.Typeflag == tar.TypeDir; absent == nil && old.IsDir() != isFolder {
		return fmt.Errorf("%s exists, and one of it and the copy is a folder while the other is not", path)
	} else if absent == nil && isFolder {
		return nil
	}
	draft := path
	if absent == nil {
		draft = filepath.Join(filepath.Dir(path), fmt.Sprint(".quoll-cp-", os.Getpid()))
		defer os.Remove(draft)
	}
	switch header.Typeflag {
	case tar.TypeDir:
		err = errors.Join(os.Mkdir(draft, 0o700), os.Chmod(draft, fs.FileMode(header.Mode)))
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, draft)
	default:
		err = write(draft, header, contents)
	}
	if err == nil {
		err = os.Lchown(draft, int(owner.UID), int(owner.GID))
	}
	if err == nil && draft != path {
		err = os.Rename(draft, path)
	}
	return err
}

func write(path string, header *tar.Header, contents io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	if err = errors.Join(err, file.Chmod(fs.FileMode(header.Mode)), file.Close(), os.Chtimes(path, header.ModTime, header.ModTime)); err != nil {
		_ = os.Remove(path)
	}
	return err
}
