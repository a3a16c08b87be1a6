// Package bundle is what `quoll cp` sends either way: a tar stream of one file, symlink or directory, named Top.
// It distrusts the directories that it packs, since a guest may be swapping symlinks into a share meanwhile.
package bundle

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Top is the first name of every path in a bundle.
const Top = "copy"

// The arguments with which the guest's agent is run to send a bundle, and to take one.
const (
	// PackArgument is followed by a path. The first line on stderr is the bundle's size.
	PackArgument = "pack"

	// UnpackArgument is followed by the source and the destination as they were typed, and the files' owner.
	UnpackArgument = "unpack"

	// PreserveArgument is followed by a path and a directory. It ends with one of the statuses below.
	PreserveArgument = "preserve"

	// RootArgument sends no bundle, but the root file system, for `image commit`.
	RootArgument = "pack-root"
)

// What has become of a path that is to outlast a shutdown. With status 0 it was on a disk already.
const (
	StatusCopied = 3 // into the directory, since it was in memory or in a share
	StatusAbsent = 4
)

// A Source is the file to pack: a name in an open directory.
type Source struct {
	Dir  int
	Name string
}

// Size returns about how long the source's bundle is.
func (s Source) Size() (size int64) {
	const block = 512
	_ = s.walk(Top, func(header *tar.Header, _ *os.File) error { // Pack says what is wrong.
		size += block + (header.Size+block-1)/block*block
		return nil
	})
	return size
}

// Pack writes the source's bundle. It never follows a symlink, and calls skipped for a file that is none of the three
// kinds.
func (s Source) Pack(to io.Writer, skipped func(path string)) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	archive := tar.NewWriter(buffered)
	err := s.walk(Top, func(header *tar.Header, file *os.File) error {
		if header.Typeflag != typeOther {
			return writeEntry(archive, header, file)
		}
		if header.Name == Top {
			return errors.New("it is not a file, a folder or a link")
		}
		skipped(strings.TrimPrefix(header.Name, Top+"/"))
		return nil
	})
	if err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func writeEntry(archive *tar.Writer, header *tar.Header, file *os.File) error {
	if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	_, err := io.CopyN(archive, file, header.Size)
	if errors.Is(err, io.EOF) {
		return errors.New("it shrank while it was being copied")
	}
	return err
}

// typeOther is the Typeflag of a device, a pipe or a socket.
const typeOther = 0

// walk visits the source, whose path in the bundle is name, and then all that is in it. The file is nil unless it is
// a regular file or a directory.
func (s Source) walk(name string, visit func(*tar.Header, *os.File) error) error {
	header, file, err := s.open(name)
	if err != nil {
		return errorAt(name, err)
	}
	defer file.Close()
	if err := visit(header, file); err != nil {
		return errorAt(name, err)
	}
	if header.Typeflag != tar.TypeDir {
		return nil
	}
	children, err := file.Readdirnames(-1)
	if err != nil {
		return errorAt(name, err)
	}
	for _, child := range children {
		source := Source{int(file.Fd()), child}
		if err := source.walk(name+"/"+child, visit); err != nil {
			return err
		}
	}
	return nil
}

// errorAt names the file that an error is about, unless that is the top, which the caller names.
func errorAt(name string, err error) error {
	if name == Top {
		return err
	}
	return fmt.Errorf("%s: %w", strings.TrimPrefix(name, Top+"/"), err)
}

func (s Source) open(name string) (*tar.Header, *os.File, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(s.Dir, s.Name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, nil, err
	}
	header := &tar.Header{Name: name, Typeflag: typeOther, Format: tar.FormatPAX}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(s.Dir, s.Name, target)
		if err != nil {
			return nil, nil, err
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = string(target[:size])
		return header, nil, nil
	case unix.S_IFREG, unix.S_IFDIR:
		file, err := s.openFile(header)
		return header, file, err
	default:
		return header, nil, nil
	}
}

// openFile fills in the header from what it has opened, and not from what had that name a moment before.
func (s Source) openFile(header *tar.Header) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	fd, err := unix.Openat(s.Dir, s.Name, flags, 0)
	if errors.Is(err, unix.ELOOP) {
		return nil, errors.New("it became a link while it was being copied")
	}
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	header.Mode = int64(stat.Mode & 0o777)
	header.ModTime = time.Unix(stat.Mtim.Unix())
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case unix.S_IFREG:
		header.Typeflag = tar.TypeReg
		header.Size = stat.Size
	}
	return os.NewFile(uintptr(fd), s.Name), nil
}

// Inside reports whether a path, as it was typed, asks for what is in a directory, and so follows a symlink to one.
func Inside(typed string) bool {
	last := typed[strings.LastIndex(typed, "/")+1:]
	return last == "" || last == "." || last == ".."
}

// A Kind is what a copy's source or destination is.
type Kind int

// The kinds. A symlink is a File.
const (
	Absent Kind = iota
	File
	Dir
)

// Target applies Docker's rules to two paths as they were typed. It returns the name that the copy
// gets inside the destination, or "" if it is to be the destination itself.
func Target(source string, sourceIs Kind, destination string, destinationIs Kind) (string, error) {
	name := path.Base(source)
	switch {
	case destinationIs == Dir && (name == "." || name == ".." || name == "/"):
		return "", nil
	case destinationIs == Dir:
		return name, nil
	case sourceIs == Dir && destinationIs == File:
		return "", fmt.Errorf("%s is a file, so a folder cannot be copied to it", destination)
	case sourceIs == File && Inside(destination):
		return "", fmt.Errorf("there is no folder %s; make it first", destination)
	}
	return "", nil
}
