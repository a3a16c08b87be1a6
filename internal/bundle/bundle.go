// Package bundle is what `quoll cp` sends either way: a tar stream of one file, link or folder, named Top.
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

// A Source is a name in an open folder. Somebody may be swapping links into it.
type Source struct {
	Folder int
	Name   string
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

// Pack copies links as links, and calls skipped for what is none of the three kinds.
func (s Source) Pack(to io.Writer, skipped func(path string)) error {
	buffered := bufio.NewWriterSize(to, 128<<10)
	archive := tar.NewWriter(buffered)
	err := s.walk(Top, func(header *tar.Header, file *os.File) error {
		if header.Typeflag == 0 && header.Name == Top {
			return errors.New("it is not a file, a folder or a link")
		} else if header.Typeflag == 0 {
			skipped(strings.TrimPrefix(header.Name, Top+"/"))
			return nil
		} else if err := archive.WriteHeader(header); err != nil || header.Size == 0 {
			return err
		}
		_, err := io.CopyN(archive, file, header.Size)
		if errors.Is(err, io.EOF) {
			return errors.New("it shrank while it was being copied")
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func (s Source) walk(name string, visit func(*tar.Header, *os.File) error) error {
	header, file, err := s.open(name)
	if err == nil {
		defer file.Close()
		err = visit(header, file)
	}
	var names []string
	if err == nil && header.Typeflag == tar.TypeDir {
		names, err = file.Readdirnames(-1)
	}
	if err != nil && name != Top {
		return fmt.Errorf("%s: %w", strings.TrimPrefix(name, Top+"/"), err)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = Source{int(file.Fd()), names[i]}.walk(name+"/"+names[i], visit)
	}
	return err
}

// open describes what it has opened, and not what had that name a moment before.
func (s Source) open(name string) (*tar.Header, *os.File, error) {
	header := &tar.Header{Name: name, Format: tar.FormatPAX}
	var stat unix.Stat_t
	if err := unix.Fstatat(s.Folder, s.Name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, nil, err
	}
	if kind := stat.Mode & unix.S_IFMT; kind == unix.S_IFLNK {
		text := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(s.Folder, s.Name, text)
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(text[:max(size, 0)])
		return header, nil, err
	} else if kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return header, nil, nil
	}
	fd, err := unix.Openat(s.Folder, s.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) {
		return nil, nil, errors.New("it became a link while it was being copied")
	} else if err != nil {
		return nil, nil, err
	}
	err = unix.Fstat(fd, &stat)
	header.Mode, header.ModTime = int64(stat.Mode&0o777), time.Unix(stat.Mtim.Unix())
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		header.Typeflag = tar.TypeDir
	case unix.S_IFREG:
		header.Typeflag, header.Size = tar.TypeReg, stat.Size
	}
	return header, os.NewFile(uintptr(fd), s.Name), err
}

// Inside reports whether a path, as it was typed, asks for what is in a folder, and so follows a link to one.
func Inside(typed string) bool {
	last := typed[strings.LastIndex(typed, "/")+1:]
	return last == "" || last == "." || last == ".."
}

// A Kind is what a copy's source or destination is.
type Kind int

// The kinds. A link is a File.
const (
	Absent Kind = iota
	File
	Folder
)

// Target applies Docker's rules to two paths as they were typed. It returns the name that the copy
// gets inside the destination, or "" if it is to be the destination itself.
func Target(source string, sourceIs Kind, destination string, destinationIs Kind) (string, error) {
	name := path.Base(source)
	switch {
	case destinationIs == Folder && (name == "." || name == ".." || name == "/"):
		return "", nil
	case destinationIs == Folder:
		return name, nil
	case sourceIs == Folder && destinationIs == File:
		return "", fmt.Errorf("%s is a file, so a folder cannot be copied to it", destination)
	case sourceIs == File && Inside(destination):
		return "", fmt.Errorf("there is no folder %s; make it first", destination)
	}
	return "", nil
}
