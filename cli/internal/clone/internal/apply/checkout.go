package apply

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/publish"
	"quoll/cli/internal/filetxn"
	"quoll/internal/git"
	"quoll/internal/readfile"
)

// This file writes a step's new files and index beside the user's own, which it leaves as they are.

// stageFiles checks the step's new files out into the stage, through the user's filters, and lists every write there.
func (st *step) stageFiles(s *checkpoint.Store, stage *filetxn.Stage) error {
	if err := st.checkOut(s, filepath.Join(stage.NewDir(), st.Base.Path)); err != nil {
		return err
	}
	for _, change := range st.writes {
		name := path.Join(st.Base.Path, change.Path)
		file := filetxn.File{Path: []byte(name), Old: st.replaced[change.Path]}
		if change.New.IsFile() {
			file.Staged = file.Path
			if err := keepPermissions(file.Old, filepath.Join(stage.NewDir(), name)); err != nil {
				return err
			}
		}
		stage.Files = append(stage.Files, file)
	}
	return nil
}

func (st *step) checkOut(s *checkpoint.Store, dir string) error {
	files := git.NewEntries(st.writes)
	maps.DeleteFunc(files, func(_ string, entry git.Entry) bool { return !entry.IsFile() })
	if len(files) == 0 {
		return nil
	}
	checkout, indexPath, err := s.ScratchCheckout(st.repo)
	if err != nil {
		return err
	}
	if err := publish.Export(s, checkout, newBlobs(st.writes), nil); err != nil {
		return err
	}
	index, err := checkout.EmptyIndex(indexPath)
	if err != nil {
		return err
	}
	if err := index.SetIndex(files, st.result.Work); err != nil {
		return err
	}
	if err := index.Run("checkout-index", "--all", "--prefix="+dir+"/"); err != nil {
		return err
	}
	written := git.Checkout{Top: dir}
	for name := range files {
		if !written.HasFile(name) {
			return fmt.Errorf("git would not write %q here", path.Join(st.Base.Path, name))
		}
	}
	return nil
}

// keepPermissions lets nobody read the new version of a file who could not read the old one.
func keepPermissions(old *filetxn.FileID, staged string) error {
	now := filetxn.Identify(staged)
	if !old.IsRegular() || !now.IsRegular() {
		return nil
	}
	mode := old.Mode & 0o666
	if now.Mode&0o100 != 0 {
		mode |= (mode & 0o444) >> 2 // Whoever may read it may run it.
	}
	return os.Chmod(staged, os.FileMode(mode))
}

// stageIndex writes the step's new index at a path, and returns the checksum of the index that it is to replace.
func (st *step) stageIndex(s *checkpoint.Store, at string) (oldChecksum string, err error) {
	// The checksum is taken before the index is read, so that a change made meanwhile is noticed when it is locked.
	oldChecksum = checksum(filepath.Join(st.repo.GitDir, "index"))
	if err := st.checkIndexUnchanged(s); err != nil {
		return "", err
	}
	w, err := s.Workspace()
	if err != nil {
		return "", err
	}
	changes, err := w.Changes(st.Host.Index, st.result.Index)
	if err != nil {
		return "", err
	}
	index, err := st.repo.CopyIndex(at)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(at); errors.Is(err, os.ErrNotExist) {
		if err := index.Run("read-tree", "--empty"); err != nil {
			return "", err
		}
	}
	if err := index.SetIndex(git.NewEntries(changes), st.result.Index); err != nil {
		return "", err
	}
	return oldChecksum, st.keepSparse(index, changes)
}

// checkIndexUnchanged makes sure that the user has staged nothing since the plan was made.
func (st *step) checkIndexUnchanged(s *checkpoint.Store) error {
	checkout, indexPath, err := s.ScratchCheckout(st.repo)
	if err != nil {
		return err
	}
	index, err := checkout.CopyIndex(indexPath)
	if err != nil {
		return err
	}
	tree, _, err := checkout.IndexTree(index, st.Host.Head)
	if err != nil {
		return err
	}
	if tree != st.stagedTree {
		return filetxn.ChangedError{Path: filepath.Join(st.repo.GitDir, "index")}
	}
	return nil
}

// keepSparse marks again the changed entries that a sparse checkout leaves out, or git would take them for deleted.
func (st *step) keepSparse(index git.Git, staged []git.Change) error {
	if !st.repo.IsSparse() {
		return nil
	}
	changed := git.NewEntries(st.changes)
	var absent []string
	for _, change := range staged {
		_, inWorkingTree := changed[change.Path]
		if change.Old.IsFile() && change.New.IsFile() && !inWorkingTree && !st.repo.HasFile(change.Path) {
			absent = append(absent, change.Path)
		}
	}
	if len(absent) == 0 {
		return nil
	}
	_, err := index.Pipe(git.Join(absent), "update-index", "-z", "--skip-worktree", "--stdin")
	return err
}

// checksum returns a file's SHA-256. A file that is missing counts as empty, since a new repository has no index.
func checksum(name string) string {
	sum := sha256.New()
	if file, err := readfile.OpenRegular(name); err == nil {
		defer file.Close()
		_, _ = io.Copy(sum, file) // If this fails, the sum is not the file's, which counts as a change.
	}
	return hex.EncodeToString(sum.Sum(nil))
}
