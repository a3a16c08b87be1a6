package filetxn

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/nofollow"
)

// This file has the file system operations of a move. None follows a symbolic link anywhere in its path.

// DirMode returns the mode of a directory, or zero if the path is not one.
func DirMode(path string) uint32 {
	//guard:stat-without-links $1 + "/."
	dir := path
	stat, found := lstat(dir)
	if !found || !isDir(&stat) {
		return 0
	}
	return modeOf(&stat)
}

func isDir(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

func lstat(path string) (stat unix.Stat_t, found bool) {
	err := inParent(path, func(dir int, name string) error {
		return unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	})
	return stat, err == nil
}

func exists(path string) bool {
	_, found := lstat(path)
	return found
}

// inParent calls use with the directory that holds a path, and the path's last name.
func inParent(path string, use func(dir int, name string) error) error {
	dir, err := nofollow.OpenDir(filepath.Dir(path))
	if err != nil {
		return &os.PathError{Op: "cannot change", Path: path, Err: err}
	}
	defer dir.Close()
	if err := use(int(dir.Fd()), filepath.Base(path)); err != nil {
		return &os.PathError{Op: "cannot change", Path: path, Err: err}
	}
	return nil
}

// open opens a file or a directory for reading.
func open(path string) (*os.File, error) {
	//guard:flush-without-links $ &^ unix.O_NOFOLLOW
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	var file *os.File
	err := inParent(path, func(dir int, name string) error {
		fd, err := unix.Openat(dir, name, flags, 0)
		if err != nil {
			return err
		}
		file = os.NewFile(uintptr(fd), path)
		return nil
	})
	return file, err
}

// errUnsupported means that the file system cannot rename with those flags.
var errUnsupported = errors.New("not supported")

// renameWithFlags reports a failure of the rename itself under the second path.
func renameWithFlags(from, to string, flags renameFlags) error {
	source, err := nofollow.OpenDir(filepath.Dir(from))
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

// rename never replaces a file. If one is in the way, it returns a ChangedError.
func rename(from, to string) error {
	err := renameWithFlags(from, to, renameNoReplace)
	if errors.Is(err, errUnsupported) && !exists(to) {
		return renameWithFlags(from, to, 0)
	}
	if errors.Is(err, errUnsupported) || errors.Is(err, unix.EEXIST) {
		return ChangedError{Path: to}
	}
	return err
}

// mkdir accepts a directory that exists already. If anything else is in the way, it returns a ChangedError.
func mkdir(path string, mode uint32) error {
	err := inParent(path, func(dir int, name string) error { return unix.Mkdirat(dir, name, mode) })
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if DirMode(path) == 0 {
		return ChangedError{Path: path}
	}
	return nil
}

// rmdir removes an empty directory, and leaves anything else as it is.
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

// chmodDir sets a directory's mode, and keeps its setgid bit. It does nothing if there is no such directory.
func chmodDir(path string, mode uint32) error {
	before := DirMode(path)
	after := mode&0o1777 | before&unix.S_ISGID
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

// manyFiles is the number from which flushing every disk is quicker than flushing each file.
const manyFiles = 500

// Flush writes files and directories to the disk, so that they outlast a power cut.
func Flush(names []string) error {
	if len(names) >= manyFiles {
		unix.Sync()
		return nil
	}
	for _, name := range names {
		file, err := open(name)
		if errors.Is(err, unix.EACCES) {
			unix.Sync()
			return nil
		}
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
