package clone

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"quoll/cli/internal/report"
	"quoll/cli/internal/staging"
	"quoll/cli/internal/store"
	"quoll/internal/readfile"
)

// This file makes a clone's part of an apply: its files, indexes and branches. Package staging says how.
// While they are being moved, git's own index.lock keeps the user from committing half of them.

const journalName = "apply.json"

// A transaction is a staging.Part, and its own journal.
type transaction struct {
	Version  int    `json:"version"`
	Decision string `json:"decision"`
	// Sealed is set once all has been staged.
	Sealed       bool             `json:"sealed"`
	Stage        *staging.Stage   `json:"stage"`
	Repositories []repositoryMove `json:"repositories"`
	// Entry is the checkpoint that has the advanced base.
	Entry Entry `json:"entry"`

	clone *Clone
	// opened has each of Repositories.
	opened []*repository
}

type repositoryMove struct {
	Path   string `json:"path"`
	GitDir string `json:"git_dir"`
	// OldIndex is the sum of the index that the staged one replaces.
	OldIndex string `json:"old_index"`
	Branch   string `json:"branch"`
	OldHead  string `json:"old_head"`
	NewHead  string `json:"new_head"`
}

func sumOf(path string) string {
	sum := sha256.New()
	if file, err := readfile.OpenRegular(path); err == nil { // A new repository has no index.
		defer file.Close()
		_, _ = io.Copy(sum, file) // Then the sum is not the file's, which counts as a change.
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func (t *transaction) save() error { return store.Save(t.clone.Home, t.clone.path(journalName), t) }

// prepare leaves nothing behind if it fails.
func (c *Clone) prepare(decision store.Decision, steps []*step, entry Entry) (*transaction, error) {
	t := &transaction{Version: version, Decision: decision.ID, Stage: staging.New(c.record.Share.Host), Entry: entry, clone: c}
	// A submodule's branch moves before the one whose commits name it.
	for _, s := range slices.Backward(steps) {
		t.Repositories = append(t.Repositories, repositoryMove{Path: s.base.Path, GitDir: s.repository.GitDir, Branch: s.host.Branch, OldHead: s.host.Head, NewHead: s.head})
	}
	if err := t.save(); err != nil {
		return nil, err
	}
	err := t.stage(steps)
	if err == nil {
		err = t.open() // While the config is still the user's own.
	}
	if err == nil {
		t.Sealed = true
		err = t.save()
	}
	if err != nil {
		return nil, errors.Join(err, t.clearUp())
	}
	return t, nil
}

func (t *transaction) stage(steps []*step) (err error) {
	if err := t.Stage.Create(); err != nil {
		return err
	}
	var indexes []string
	for i, s := range steps {
		if err := t.clone.stageFiles(s, filepath.Join(t.Stage.NewDir(), s.base.Path)); err != nil {
			return err
		}
		for _, change := range s.writes {
			name := path.Join(s.base.Path, change.Path)
			file := staging.File{Path: []byte(name), Old: s.found[change.Path]}
			if change.New.IsFile() {
				file.Staged = file.Path
				if err := keepPermissions(file.Old, filepath.Join(t.Stage.NewDir(), name)); err != nil {
					return err
				}
			}
			t.Stage.Files = append(t.Stage.Files, file)
		}
		r := &t.Repositories[len(steps)-1-i]
		if r.OldIndex, err = t.clone.stageIndex(s, t.stagedIndex(*r)); err != nil {
			return err
		}
		index, err := filepath.EvalSymlinks(t.stagedIndex(*r))
		if err != nil {
			return err
		}
		indexes = append(indexes, index)
	}
	t.Stage.RemoveEmptiedDirs()
	if err := t.Stage.Seal(); err != nil {
		return err
	}
	return staging.Flush(indexes)
}

// keepPermissions lets nobody read a new version of a file who could not read the old one.
func keepPermissions(old *staging.ID, staged string) error {
	now := staging.Identify(staged)
	if !old.IsRegular() || !now.IsRegular() {
		return nil
	}
	mode := old.Mode & 0o666
	if now.Mode&0o100 != 0 {
		mode |= mode & 0o444 >> 2
	}
	return os.Chmod(staged, os.FileMode(mode))
}

func (t *transaction) stagedIndex(r repositoryMove) string {
	return filepath.Join(r.GitDir, t.Stage.Name)
}

// openRepository opens one that no signal interrupts.
func (t *transaction) openRepository(r repositoryMove) (*repository, error) {
	return openRepository(context.WithoutCancel(t.clone.ctx), t.clone.record.Share.Host, r.Path)
}

func (t *transaction) open() error {
	for _, r := range t.Repositories {
		repository, err := t.openRepository(r)
		if err != nil {
			return err
		}
		t.opened = append(t.opened, repository)
	}
	return nil
}

// resumeApply ends a transaction that was cut off.
func (c *Clone) resumeApply() error {
	t, err := store.Load[transaction](c.path(journalName), version)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	t.clone = c
	outcome, err := staging.Resume(c.Home.Decision(c.Name, t.Decision), &t)
	if err == nil && t.Sealed {
		report.Say(fmt.Sprintf("an apply of %s was cut off, and has been %s", c.Name, outcome))
	}
	return err
}

// IsApplying reports whether a clone has the journal of an apply.
func IsApplying(place store.Clone) bool {
	_, err := os.Stat(place.Path(journalName))
	return !errors.Is(err, os.ErrNotExist)
}

// Move locks the indexes, and moves the files and the branches.
func (t *transaction) Move() error {
	for i, r := range t.Repositories {
		if err := t.lockIndex(r); err != nil {
			return err
		}
		branch, head, err := t.opened[i].ReadHead()
		if err != nil {
			return err
		} else if branch != r.Branch || head != r.OldHead {
			return staging.ChangedError{Path: filepath.Join(r.GitDir, "HEAD")}
		}
	}
	if err := t.Stage.Move(); err != nil {
		return err
	}
	for i, r := range t.Repositories {
		if err := t.clone.moveHead(t.opened[i], r.Branch, r.OldHead, r.NewHead); err != nil {
			return err
		}
	}
	return nil
}

// Finish puts the indexes in place, and advances the clone's base.
func (t *transaction) Finish() error {
	for _, r := range t.Repositories {
		if lock := filepath.Join(r.GitDir, "index.lock"); sameFile(lock, t.stagedIndex(r)) {
			if err := store.Commit(lock, filepath.Join(r.GitDir, "index")); err != nil {
				return err
			}
		}
	}
	if t.clone.record.find(t.Entry.Number) == nil {
		if err := t.clone.commit(t.Entry); err != nil {
			return err
		}
	}
	if err := t.clearUp(); err != nil {
		return err
	}
	for _, r := range t.Repositories {
		// This only spares the next `git status` some reading.
		if opened, err := t.openRepository(r); err == nil && r.OldHead != r.NewHead {
			_ = opened.unfiltered.Run("update-index", "-q", "--ignore-submodules", "--refresh")
		}
	}
	return nil
}

// TakeBack moves the files and the branches back.
func (t *transaction) TakeBack() error {
	if !t.Sealed {
		return t.clearUp()
	}
	if err := t.Stage.MoveBack(); err != nil {
		return err
	}
	for _, r := range t.Repositories {
		repository, err := t.openRepository(r)
		if err != nil {
			continue // It has gone, and its branch with it.
		}
		if now, _ := repository.Optional("rev-parse", "--quiet", "--verify", cmp.Or(r.Branch, "HEAD")); now == r.NewHead {
			if err := t.clone.moveHead(repository, r.Branch, r.NewHead, r.OldHead); err != nil {
				return err
			}
		}
	}
	return t.clearUp()
}

// lockIndex takes git's own lock, with the staged index as its contents.
func (t *transaction) lockIndex(r repositoryMove) error {
	index := filepath.Join(r.GitDir, "index")
	if !sameFile(index+".lock", t.stagedIndex(r)) {
		if err := os.Link(t.stagedIndex(r), index+".lock"); errors.Is(err, os.ErrExist) {
			return fmt.Errorf("%s.lock exists, so another git is at work there\nhint: apply again when it has ended", index)
		} else if err != nil {
			return err
		}
	}
	if sumOf(index) != r.OldIndex {
		return staging.ChangedError{Path: index}
	}
	return nil
}

// moveHead moves a branch, or a detached HEAD, unless it is there already.
func (c *Clone) moveHead(r *repository, branch, from, to string) error {
	if from == to {
		return nil
	}
	ref := cmp.Or(branch, "HEAD")
	args := []string{"update-ref", "--no-deref", "-m", "quoll apply " + c.Name, ref, to, from}
	if to == "" {
		args = []string{"update-ref", "-d", ref, from}
	}
	err := r.With("GIT_CONFIG_PARAMETERS='core.fsync=reference'").Run(args...)
	if now, readErr := r.Optional("rev-parse", "--quiet", "--verify", ref); readErr == nil && now == to {
		return nil
	}
	return err
}

// clearUp removes all that a transaction has staged, and last its journal.
func (t *transaction) clearUp() error {
	var errs []error
	for _, r := range t.Repositories {
		staged := t.stagedIndex(r)
		if lock := filepath.Join(r.GitDir, "index.lock"); sameFile(lock, staged) {
			errs = append(errs, os.Remove(lock))
		}
		errs = append(errs, os.RemoveAll(staged), os.RemoveAll(staged+".lock"))
	}
	if err := errors.Join(append(errs, t.Stage.Remove())...); err != nil {
		return err
	}
	return os.Remove(t.clone.path(journalName))
}
