package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/layer"
	"quoll/fsd/internal/tree"
	"quoll/schemas/files"
	"quoll/schemas/job"
)

var (
	errConflict = errors.New(conflict)
	errNotShown = errors.New("the guest has changed it since it was shown")
)

// each tells of the changes for which act fails, and goes on.
func (r review) each(changes []job.Change, act func([]string, job.Change) error) error {
	for _, change := range changes {
		path, err := tree.Split(change.Path)
		if err == nil {
			err = act(path, change)
		}
		if errors.Is(err, unix.ENOTEMPTY) {
			err = errors.New("it still holds files")
		} else if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EEXIST) {
			err = errConflict
		}
		if err != nil {
			if err := r.tell(job.Change{Path: change.Path, Problem: err.Error()}); err != nil {
				return err
			}
		}
	}
	return nil
}

// apply changes each file whole or not at all, and can be run again after any cut.
func (r review) apply(path []string, c job.Change) error {
	var folderMode uint32
	if c.After.Mode != 0 {
		folderMode = 0o755
	}
	err := tree.Reach(r.host, path, folderMode, func(target tree.Entry) error {
		if c.After.Hash == "" {
			return r.replace(target, path, c, nil)
		}
		draft := tree.Entry{Folder: target.Folder, Name: draftName(target.Name)}
		_ = draft.Remove(tree.File)
		defer func() { _ = draft.Remove(tree.File) }()
		err := tree.Reach(r.layer.Top, path, 0, func(source tree.Entry) error {
			copied, err := layer.Copy(source, draft)
			if err == nil && copied.State != c.After {
				return errNotShown
			}
			return err
		})
		if tree.Missing(err) {
			return errNotShown
		} else if err != nil {
			return err
		}
		return r.replace(target, path, c, &draft)
	})
	if err != nil {
		return err
	}
	return r.settle(path, c.After)
}

// draftName is always the same for the same file, so that the next try removes what a cut has left.
func draftName(name string) string {
	return fmt.Sprintf(".quoll-apply-%.8x", sha256.Sum256([]byte(name)))
}

// replace looks at the host's file last of all. With no draft, it makes a folder or nothing.
func (r review) replace(target tree.Entry, path []string, c job.Change, draft *tree.Entry) error {
	found, err := layer.Look(target)
	host := plain(found)
	switch {
	case err != nil || host == c.After:
		return err
	case !untouched(host, c):
		return errConflict
	case draft != nil && host.Mode != 0 && !isFolder(host):
		return draft.MoveTo(target, files.Rename_replace)
	case host.Mode != 0:
		if err := target.Remove(host.Mode & unix.S_IFMT); err != nil {
			return err
		}
	}
	if draft != nil {
		return draft.MoveTo(target, files.Rename_keep)
	} else if c.After.Mode == 0 {
		return nil
	}
	return tree.Reach(r.layer.Top, path, 0, func(source tree.Entry) error {
		stat, err := source.Stat()
		if err != nil {
			return errNotShown
		}
		return unix.Mkdirat(target.Folder, target.Name, stat.Bits()&0o777|0o700)
	})
}

// discard brings back the folders above a file too.
func (r review) discard(path []string, _ job.Change) error {
	err := tree.Reach(r.layer.Top, path, 0, func(e tree.Entry) error {
		stat, err := e.Stat()
		if err != nil {
			return err
		}
		return e.Remove(stat.Kind())
	})
	if err != nil && !tree.Missing(err) {
		return err
	}
	for end := len(path); end > 0; end-- {
		// Where the guest has put a file in a folder's place, that file stays.
		if top, _ := read(r.layer.Top, path[:end], io.Discard); top.Mode == 0 {
			if err := r.layer.Unmark(path[:end]); err != nil {
				return err
			}
		}
	}
	return nil
}
