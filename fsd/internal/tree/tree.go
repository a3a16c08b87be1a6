// Package tree is how fsd touches files: by a folder's descriptor and one name, and never through a link.
package tree

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// The kinds of file that fsd makes.
const (
	File   = unix.S_IFREG
	Folder = unix.S_IFDIR
	Link   = unix.S_IFLNK
)

const (
	// None is a folder that does not exist. Nothing is found in it.
	None = -1

	// MaxDepth bounds a walk of a whole tree, which holds a descriptor for each level.
	MaxDepth = 256

	maxName = 255
)

// CheckName refuses what is not one name.
func CheckName(name string) error {
	switch {
	case len(name) > maxName:
		return unix.ENAMETOOLONG
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00"):
		return unix.EINVAL
	}
	return nil
}

// Split returns the checked names of a relative path.
func Split(path string) ([]string, error) {
	names := strings.Split(path, "/")
	for _, name := range names {
		if err := CheckName(name); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// Permissions drops setuid and setgid.
func Permissions(mode uint32) uint32 { return mode & 0o1777 }

// A Stat describes a file.
type Stat unix.Stat_t

// Kind returns the bits of the mode that say what the file is.
func (s *Stat) Kind() uint32 { return s.Bits() & unix.S_IFMT }

// Links returns how many names the file has.
func (s *Stat) Links() uint64 { return uint64(s.Nlink) } //nolint:unconvert // It is narrower on some platforms.

// A FileID tells apart the files that exist at one time.
type FileID struct{ device, inode uint64 }

// ID identifies the file.
func (s *Stat) ID() FileID { return FileID{s.Device(), s.Ino} }

// Describe describes an open file.
func Describe(fd int) (*Stat, error) {
	var stat Stat
	return &stat, unix.Fstat(fd, (*unix.Stat_t)(&stat))
}

// An Entry is a name in an open folder.
type Entry struct {
	Folder int
	Name   string
}

// Stat describes the entry itself.
func (e Entry) Stat() (*Stat, error) {
	var stat Stat
	if e.Folder == None {
		return &stat, unix.ENOENT
	}
	return &stat, unix.Fstatat(e.Folder, e.Name, (*unix.Stat_t)(&stat), unix.AT_SYMLINK_NOFOLLOW)
}

// Exists reports whether anything has that name.
func (e Entry) Exists() bool {
	_, err := e.Stat()
	return err == nil
}

// Open never blocks, in case a pipe has taken a file's place.
func (e Entry) Open(flags int, mode uint32) (int, error) {
	if e.Folder == None {
		return None, unix.ENOENT
	}
	return unix.Openat(e.Folder, e.Name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, Permissions(mode))
}

// Enter opens a folder to reach what is in it.
func (e Entry) Enter() (int, error) { return e.Open(toSearch|unix.O_DIRECTORY, 0) }

// Create makes a new file, open for writing.
func (e Entry) Create(mode uint32) (*os.File, error) {
	fd, err := e.Open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.Name), nil
}

// Read opens a regular file.
func (e Entry) Read() (*os.File, *Stat, error) {
	fd, err := e.Open(unix.O_RDONLY, 0)
	if err != nil {
		return nil, nil, err
	}
	stat, err := Describe(fd)
	if err != nil || stat.Kind() != File {
		_ = unix.Close(fd)
		return nil, nil, unix.ESTALE
	}
	return os.NewFile(uintptr(fd), e.Name), stat, nil
}

// ReadLink returns a link's text.
func (e Entry) ReadLink() ([]byte, error) {
	text := make([]byte, 4096)
	size, err := unix.Readlinkat(e.Folder, e.Name, text)
	return text[:max(size, 0)], err
}

// Remove removes a file, or an empty folder.
func (e Entry) Remove(kind uint32) error {
	if kind == Folder {
		return unix.Unlinkat(e.Folder, e.Name, unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(e.Folder, e.Name, 0)
}

// MoveTo renames the entry.
func (e Entry) MoveTo(to Entry, how files.Rename) error {
	flags, known := renameFlags[how]
	if !known {
		return unix.EINVAL
	}
	return rename(e.Folder, e.Name, to.Folder, to.Name, flags)
}

// Each visits the entries of a folder. One that is None has none.
func Each(folder int, visit func(Entry) error) error {
	if folder == None {
		return nil
	}
	listing, err := List(folder)
	if err != nil {
		return err
	}
	defer listing.Close()
	for buffer := make([]byte, 8<<10); ; {
		names, err := listing.Next(buffer)
		for i := 0; i < len(names) && err == nil; i++ {
			err = visit(Entry{folder, names[i]})
		}
		if err != nil || len(names) == 0 {
			return err
		}
	}
}

// Reach calls use with the entry at a path under root. With a mode that is not zero, it makes the folders on the way.
func Reach(root int, path []string, mode uint32, use func(Entry) error) error {
	folder, err := Entry{root, "."}.Enter()
	for _, name := range path[:len(path)-1] {
		if err != nil {
			break
		}
		above := folder
		if folder, err = (Entry{above, name}).Enter(); errors.Is(err, unix.ENOENT) && mode != 0 {
			_ = unix.Mkdirat(above, name, mode) // If not, it cannot be entered.
			folder, err = Entry{above, name}.Enter()
		}
		Close(above)
	}
	if err != nil {
		return err
	}
	defer Close(folder)
	return use(Entry{folder, path[len(path)-1]})
}

// Missing reports whether err says that a name, or a folder on the way to it, is not there.
func Missing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Close closes what nothing was written through.
func Close(fds ...int) {
	for _, fd := range fds {
		if fd != None {
			_ = unix.Close(fd)
		}
	}
}
