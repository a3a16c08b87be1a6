// Package copying is the guest's end of `quoll cp` and `quoll image commit`. It trusts the bundles that the
// host sends.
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
	var status int
	var err error
	switch {
	case len(args) == 2 && args[0] == bundle.PackArgument:
		err = pack(args[1])
	case len(args) == 4 && args[0] == bundle.UnpackArgument:
		err = unpack(os.Stdin, args[1], args[2], args[3])
	case len(args) == 3 && args[0] == bundle.PreserveArgument:
		status, err = preserve(args[1], args[2])
	case len(args) == 1 && args[0] == bundle.RootArgument:
		err = packRoot(os.Stdout)
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(status)
}

func pack(path string) error {
	source := bundle.Source{Dir: unix.AT_FDCWD, Name: path}
	fmt.Fprintln(os.Stderr, source.Size())
	return source.Pack(os.Stdout, func(path string) {
		fmt.Fprintf(os.Stderr, "left out %s, which is not a file, a folder or a link\n", path)
	})
}

// unpack extracts a bundle. source and destination are as the user typed them.
func unpack(from io.Reader, source, destination, user string) error {
	owner, err := run.LookUpUser(user)
	if err != nil {
		return err
	}
	archive := tar.NewReader(bufio.NewReaderSize(from, 128<<10))
	target := ""
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if target == "" {
			target, err = findTarget(source, header, destination)
			if err != nil {
				return err
			}
		}
		if err := extract(target+strings.TrimPrefix(header.Name, bundle.Top), header, archive, owner); err != nil {
			return err
		}
	}
}

func kindOf(isDir bool) bundle.Kind {
	if isDir {
		return bundle.Dir
	}
	return bundle.File
}

// findTarget returns the path that the top of a bundle gets.
func findTarget(source string, top *tar.Header, destination string) (string, error) {
	destinationKind := bundle.Absent
	if info, err := os.Stat(destination); err == nil {
		destinationKind = kindOf(info.IsDir())
	}
	name, err := bundle.Target(source, kindOf(top.Typeflag == tar.TypeDir), destination, destinationKind)
	if err != nil {
		return "", err
	}
	if resolved, err := filepath.EvalSymlinks(destination); err == nil {
		destination = resolved
	}
	return filepath.Join(destination, name), nil
}

// extract leaves a directory that exists as it is. It replaces any other file, once the new one is whole.
func extract(path string, header *tar.Header, contents io.Reader, owner run.User) error {
	old, err := os.Lstat(path)
	if err != nil {
		return create(path, header, contents, owner)
	}
	isDir := header.Typeflag == tar.TypeDir
	switch {
	case old.IsDir() && isDir:
		return nil
	case old.IsDir():
		return fmt.Errorf("cannot overwrite directory %s with a file", path)
	case isDir:
		return fmt.Errorf("cannot overwrite file %s with a directory", path)
	}
	temporary := filepath.Join(filepath.Dir(path), fmt.Sprint(".quoll-cp-", os.Getpid()))
	defer os.Remove(temporary)
	if err := create(temporary, header, contents, owner); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func create(path string, header *tar.Header, contents io.Reader, owner run.User) error {
	var err error
	switch header.Typeflag {
	case tar.TypeDir:
		err = createDir(path, header)
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, path)
	default:
		err = createFile(path, header, contents)
	}
	if err != nil {
		return err
	}
	return os.Lchown(path, int(owner.UID), int(owner.GID))
}

func createDir(path string, header *tar.Header) error {
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return os.Chmod(path, fs.FileMode(header.Mode))
}

// createFile leaves no file if it fails.
func createFile(path string, header *tar.Header, contents io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, copyErr := io.Copy(file, contents)
	modeErr := file.Chmod(fs.FileMode(header.Mode))
	closeErr := file.Close()
	timesErr := os.Chtimes(path, header.ModTime, header.ModTime)
	if err := errors.Join(copyErr, modeErr, closeErr, timesErr); err != nil {
		_ = os.Remove(path) // The first error is the one to report.
		return err
	}
	return nil
}
