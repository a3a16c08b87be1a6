package transfer

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quoll/internal/bundle"
)

// entry is a name in a directory that is open.
type entry struct {
	dir  int
	name string
}

// kind counts a link as a file.
func (e entry) kind() (bundle.Kind, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(e.dir, e.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case errors.Is(err, unix.ENOENT):
		return bundle.Absent, nil
	case err != nil:
		return bundle.Absent, err
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return bundle.Dir, nil
	default:
		return bundle.File, nil
	}
}

// openDirAt opens a directory, and follows no link.
func openDirAt(parent int, name string) (*os.File, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// moveInto moves a finished copy into place by renames alone, merging it with the directories that are there.
// It enters no link, and opens no file. It moves nothing if a directory and a file would meet anywhere.
func moveInto(from, to entry) error {
	dryRun := func(_, _ entry) error { return nil }
	if err := walkMoves(from, to, dryRun); err != nil {
		return err
	}
	return walkMoves(from, to, func(from, to entry) error {
		return unix.Renameat(from.dir, from.name, to.dir, to.name)
	})
}

// walkMoves calls move for each rename that it takes to merge from into to.
func walkMoves(from, to entry, move func(from, to entry) error) error {
	source, err := from.kind()
	if err != nil {
		return err
	}
	target, err := to.kind()
	if err != nil {
		return err
	}
	switch {
	case target == bundle.Dir && source != target:
		return fmt.Errorf("cannot overwrite directory %s with a file", to.name)
	case target == bundle.File && source != target:
		return fmt.Errorf("cannot overwrite file %s with a directory", to.name)
	case target != bundle.Dir:
		return move(from, to)
	}

	fromDir, err := openDirAt(from.dir, from.name)
	if err != nil {
		return err
	}
	defer fromDir.Close()
	toDir, err := openDirAt(to.dir, to.name)
	if err != nil {
		return err
	}
	defer toDir.Close()
	names, err := fromDir.Readdirnames(-1)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := walkMoves(entry{int(fromDir.Fd()), name}, entry{int(toDir.Fd()), name}, move); err != nil {
			return err
		}
	}
	return nil
}

// removeAllAt removes as much of a file or a directory as it can, and follows no link.
// It is for temporary files, so it reports no failure.
func removeAllAt(parent int, name string) {
	dir, err := openDirAt(parent, name)
	if err != nil {
		_ = unix.Unlinkat(parent, name, 0)
		return
	}
	children, _ := dir.Readdirnames(-1)
	for _, child := range children {
		removeAllAt(int(dir.Fd()), child)
	}
	_ = dir.Close()
	_ = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
}
