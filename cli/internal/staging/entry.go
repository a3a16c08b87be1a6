package staging

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/boot"
)

// An ID changes when a file is written or replaced, and not when it is moved.
type ID struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
	Mode     uint32 `json:"mode"`

	// Changed also tells of a write whose time was set back. A move changes it, so it is no part of a comparison.
	// It is zero for a file with several names.
	Changed int64 `json:"changed"`
}

// IsRegular reports whether the file is no link or the like.
func (id *ID) IsRegular() bool { return id != nil && id.Mode&unix.S_IFMT == unix.S_IFREG }

func (id *ID) equals(other *ID) bool {
	return id != nil && other != nil && id.Inode == other.Inode && id.Size == other.Size && id.Modified == other.Modified && id.Mode == other.Mode
}

// Identify returns nil for a directory, or if nothing is there. The path is absolute.
func Identify(path string) *ID {
	stat, found := lstat(path)
	if !found || isDir(&stat) {
		return nil
	}
	id := &ID{Inode: stat.Ino, Size: stat.Size, Modified: stat.Mtim.Nano(), Mode: modeOf(&stat)}
	if stat.Nlink == 1 {
		id.Changed = stat.Ctim.Nano()
	}
	return id
}

// DirMode returns zero unless the path is a directory.
func DirMode(path string) uint32 {
	if stat, found := lstat(path); found && isDir(&stat) {
		return modeOf(&stat)
	}
	return 0
}

func isDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

func lstat(path string) (stat unix.Stat_t, found bool) {
	err := inParent(path, func(dir int, name string) error { return unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	return stat, err == nil
}

func exists(path string) bool {
	_, found := lstat(path)
	return found
}

// inParent calls use with the directory that holds a path, which it reaches through no link.
func inParent(path string, use func(dir int, name string) error) error {
	dir, err := boot.OpenFolder(filepath.Dir(path))
	if err == nil {
		defer dir.Close()
		err = use(int(dir.Fd()), filepath.Base(path))
	}
	if err != nil {
		return &os.PathError{Op: "cannot change", Path: path, Err: err}
	}
	return nil
}

// open opens a file or a directory for reading.
func open(path string) (file *os.File, _ error) {
	err := inParent(path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err == nil {
			file = os.NewFile(uintptr(fd), path)
		}
		return err
	})
	return file, err
}

// errUnsupported means that the file system cannot rename in that way.
var errUnsupported = errors.New("not supported")

// renameAs reports its failures under the second path.
func renameAs(from, to string, flags renameFlags) error {
	source, err := boot.OpenFolder(filepath.Dir(from))
	if err != nil {
		return &os.PathError{Op: "cannot move", Path: from, Err: err}
	}
	defer source.Close()
	return inParent(to, func(dir int, name string) error {
		err := renameAt(int(source.Fd()), filepath.Base(from), dir, name, flags)
		if flags != 0 && (errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOTSUP)) {
			return errUnsupported
		}
		return err
	})
}

// rename never replaces a file.
func rename(from, to string) error {
	err := renameAs(from, to, renameNoReplace)
	if errors.Is(err, errUnsupported) && !exists(to) {
		return renameAs(from, to, 0)
	} else if errors.Is(err, errUnsupported) || errors.Is(err, unix.EEXIST) {
		return ChangedError{to}
	}
	return err
}

func mkdir(path string, mode uint32) error {
	err := inParent(path, func(dir int, name string) error { return unix.Mkdirat(dir, name, mode) })
	if errors.Is(err, unix.EEXIST) && DirMode(path) != 0 {
		return nil
	} else if errors.Is(err, unix.EEXIST) {
		return ChangedError{path}
	}
	return err
}

// rmdir leaves a directory that holds something.
func rmdir(path string) error {
	if DirMode(path) == 0 {
		return nil
	}
	err := inParent(path, func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) })
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EBUSY) {
		return nil
	}
	return err
}

// chmodDir does nothing if there is no such directory. It keeps the setgid bit.
func chmodDir(path string, change func(mode uint32) uint32) error {
	before := DirMode(path)
	after := change(before)&0o1777 | before&unix.S_ISGID
	if before == 0 || after == before&0o7777 {
		return nil
	}
	dir, err := open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Fchmod(int(dir.Fd()), after); err != nil {
		return &os.PathError{Op: "cannot set the mode of", Path: path, Err: err}
	}
	return nil
}

// A ChangedError means that the user has changed something since the apply looked at it.
type ChangedError struct{ Path string }

func (e ChangedError) Error() string { return e.Path + " has changed meanwhile\nhint: apply again" }

// manyFiles is the number from which flushing every disk is quicker than flushing each file.
const manyFiles = 500

// Flush makes files and directories outlast a power cut.
func Flush(paths []string) error {
	if len(paths) >= manyFiles {
		unix.Sync()
		return nil
	}
	for _, path := range paths {
		file, err := open(path)
		if errors.Is(err, unix.EACCES) {
			unix.Sync()
			return nil
		} else if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
