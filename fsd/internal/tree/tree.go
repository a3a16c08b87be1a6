// Package tree is how fsd touches files: by a directory's descriptor and one name, and never through a symlink.
// It distrusts the names, which a guest chooses, and the directories, which others may change between any two calls.
package tree

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"quoll/schemas/files"
)

// The kinds of file that fsd makes, as the S_IFMT bits of a mode.
const (
	File    = unix.S_IFREG
	Dir     = unix.S_IFDIR
	Symlink = unix.S_IFLNK
)

const (
	// NoFD stands for a directory that does not exist. Nothing is found in it, and closing it does nothing.
	NoFD = -1

	// MaxDepth bounds a walk of a whole tree, which holds a descriptor for each level.
	MaxDepth = 256

	maxName = 255
)

// CheckName refuses anything but a single name in a directory.
func CheckName(name string) error {
	switch {
	case len(name) > maxName:
		return unix.ENAMETOOLONG
	//guard:single-names $1 == ""
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00"):
		return unix.EINVAL
	}
	return nil
}

// Split returns the names of a relative path, each of which has passed CheckName.
func Split(path string) ([]string, error) {
	names := strings.Split(path, "/")
	for _, name := range names {
		if err := CheckName(name); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// Permissions returns the permission bits of a mode and its sticky bit, without setuid and setgid.
func Permissions(mode uint32) uint32 { return mode & 0o1777 }

// ClockSlack allows for file systems whose times are coarse.
const ClockSlack = 2 * time.Second

// A Stat is unix.Stat_t with methods that hide how its fields differ between platforms.
type Stat unix.Stat_t

// Kind returns the bits of the mode that say what the file is.
func (s *Stat) Kind() uint32 { return s.FullMode() & unix.S_IFMT }

// Links returns how many names the file has.
func (s *Stat) Links() uint64 { return uint64(s.Nlink) } //nolint:unconvert // It is narrower on some platforms.

// A FileID tells apart the files that exist at one time. A later file may reuse it.
type FileID struct{ device, inode uint64 }

// ID returns the file's device and inode.
func (s *Stat) ID() FileID { return FileID{s.Device(), s.Ino} }

// Fstat describes an open file. The Stat is not nil even with an error.
func Fstat(fd int) (*Stat, error) {
	var stat Stat
	return &stat, unix.Fstat(fd, (*unix.Stat_t)(&stat))
}

// An Entry is a name in an open directory. It does not own the descriptor.
type Entry struct {
	Dir  int
	Name string
}

// Stat describes the entry itself, and not what a symlink there leads to.
func (e Entry) Stat() (*Stat, error) {
	var stat Stat
	if e.Dir == NoFD {
		return &stat, unix.ENOENT
	}
	return &stat, unix.Fstatat(e.Dir, e.Name, (*unix.Stat_t)(&stat), unix.AT_SYMLINK_NOFOLLOW)
}

// Exists reports whether anything has that name.
func (e Entry) Exists() bool {
	var stat unix.Stat_t
	return e.Dir != NoFD && unix.Fstatat(e.Dir, e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// Open is openat. It follows no symlink, and never blocks, in case a pipe has taken a file's place.
// With an error, the descriptor is NoFD.
func (e Entry) Open(flags int, mode uint32) (int, error) {
	if e.Dir == NoFD {
		return NoFD, unix.ENOENT
	}
	//guard:tree-without-links
	flags |= unix.O_NOFOLLOW
	return unix.Openat(e.Dir, e.Name, flags|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, Permissions(mode))
}

// OpenKeepingTimes is Open for a file that exists. Reading it changes none of its times, if it is the user's own.
func (e Entry) OpenKeepingTimes(flags int) (int, error) {
	fd, err := e.Open(flags|keepAccessTime, 0)
	if errors.Is(err, unix.EPERM) {
		return e.Open(flags, 0)
	}
	return fd, err
}

// OpenDir opens a directory only to reach what is in it, so on Linux it need not be readable.
func (e Entry) OpenDir() (int, error) { return e.Open(searchOnly|unix.O_DIRECTORY, 0) }

// OpenDirToRead opens a directory so that it can be listed, locked or given a mode.
func (e Entry) OpenDirToRead() (int, error) { return e.Open(unix.O_RDONLY|unix.O_DIRECTORY, 0) }

// Create makes a new file, open for writing. It fails if the name exists.
func (e Entry) Create(mode uint32) (*os.File, error) {
	fd, err := e.Open(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.Name), nil
}

// OpenRegular opens a regular file for reading. It fails with ESTALE if the entry is anything else.
func (e Entry) OpenRegular() (*os.File, *Stat, error) {
	fd, stat, err := e.OpenRegularFD()
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fd), e.Name), stat, nil
}

// OpenRegularFD is OpenRegular for a caller that needs only the descriptor.
func (e Entry) OpenRegularFD() (int, *Stat, error) {
	fd, err := e.OpenKeepingTimes(unix.O_RDONLY)
	if err != nil {
		return NoFD, nil, err
	}
	stat, err := Fstat(fd)
	if err != nil || stat.Kind() != File {
		Close(fd)
		return NoFD, nil, unix.ESTALE
	}
	return fd, stat, nil
}

// ReadLink returns a symlink's target.
func (e Entry) ReadLink() ([]byte, error) {
	const maxTarget = 4096
	target := make([]byte, maxTarget)
	size, err := unix.Readlinkat(e.Dir, e.Name, target)
	return target[:max(size, 0)], err
}

// Remove removes a file or an empty directory, according to kind.
func (e Entry) Remove(kind uint32) error {
	if kind == Dir {
		return unix.Unlinkat(e.Dir, e.Name, unix.AT_REMOVEDIR)
	}
	return unix.Unlinkat(e.Dir, e.Name, 0)
}

// Rename moves the entry. how says what becomes of a file that is at the target already.
func (e Entry) Rename(to Entry, how files.Rename) error {
	flags, known := renameFlags[how]
	if !known {
		return unix.EINVAL
	}
	return rename(e.Dir, e.Name, to.Dir, to.Name, flags)
}

// Each visits the entries of a directory, and stops at the first error.
func Each(dir int, visit func(Entry) error) error {
	if dir == NoFD {
		return nil
	}
	listing, err := List(dir)
	if err != nil {
		return err
	}
	defer listing.Close()
	buffer := make([]byte, 8<<10)
	for {
		names, err := listing.Next(buffer)
		if err != nil || len(names) == 0 {
			return err
		}
		for _, name := range names {
			if err := visit(Entry{dir, name}); err != nil {
				return err
			}
		}
	}
}

// WithEntry calls use with the entry at a path under root. The entry's directory is open until use returns.
func WithEntry(root int, path []string, use func(Entry) error) error {
	dir, err := Entry{root, "."}.OpenDir()
	if err != nil {
		return err
	}
	last := len(path) - 1
	for _, name := range path[:last] {
		child, err := Entry{dir, name}.OpenDir()
		Close(dir)
		if err != nil {
			return err
		}
		dir = child
	}
	defer Close(dir)
	return use(Entry{dir, path[last]})
}

// IsMissing reports whether err says that a name, or a directory on the way to it, is not there.
func IsMissing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Close closes descriptors that nothing was written through, for which an error would mean nothing.
func Close(fds ...int) {
	for _, fd := range fds {
		if fd != NoFD {
			_ = unix.Close(fd)
		}
	}
}

// The bits of fallocate's mode, as Linux numbers them.
const (
	KeepSize  = 0x01
	PunchHole = 0x02
	ZeroRange = 0x10
)

// A Reader reads an open file at any offset.
type Reader int

// ReadAt is that of io.ReaderAt.
func (fd Reader) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		size, err := unix.Pread(int(fd), p[done:], offset+int64(done))
		if err != nil {
			return done, err
		}
		if size == 0 {
			return done, io.EOF
		}
		done += size
	}
	return done, nil
}

// NextData returns the first offset, from one on, that is in no hole. It reports false if there is none.
func (fd Reader) NextData(offset int64) (int64, bool) {
	next, err := unix.Seek(int(fd), offset, unix.SEEK_DATA)
	if err != nil {
		return offset, !errors.Is(err, unix.ENXIO)
	}
	return next, true
}

// WriteAt writes all of data to an open file.
func WriteAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		size, err := unix.Pwrite(fd, data, offset)
		if err != nil {
			return err
		}
		data = data[size:]
		offset += int64(size)
	}
	return nil
}
