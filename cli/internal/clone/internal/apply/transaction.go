package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/filetxn"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/atomicfile"
	"quoll/internal/hint"
)

const journalName = "apply.json"

// transaction is a clone's filetxn.Part: its files, indexes and branches. It is stored as its own journal.
// While they are being moved, git's own index.lock keeps the user from committing half of them.
type transaction struct {
	Version  int    `json:"version"`
	Decision string `json:"decision"`
	// Sealed is set once everything has been staged. Until then, nothing has been moved.
	Sealed bool           `json:"sealed"`
	Stage  *filetxn.Stage `json:"stage"`
	// Repositories has each submodule before the repository whose commits name it, and their branches move in turn.
	Repositories []repositoryMove `json:"repositories"`
	// Entry is the checkpoint that has the advanced base.
	Entry checkpoint.Entry `json:"entry"`

	checkpoints *checkpoint.Store
	// opened has each of Repositories, for Move.
	opened []*hostrepo.Repository
}

// repositoryMove is the change to one repository's index and branch.
type repositoryMove struct {
	Path   string `json:"path"`
	GitDir string `json:"git_dir"`
	// OldIndex is the checksum of the index that the staged one replaces.
	OldIndex string `json:"old_index"`
	Branch   string `json:"branch"`
	OldHead  string `json:"old_head"`
	NewHead  string `json:"new_head"`
}

func (r repositoryMove) index() string     { return filepath.Join(r.GitDir, "index") }
func (r repositoryMove) indexLock() string { return filepath.Join(r.GitDir, "index.lock") }

// ref returns the branch that moves, or HEAD if that is detached.
func (r repositoryMove) ref() string { return cmp.Or(r.Branch, "HEAD") }

func (t *transaction) stagedIndex(r repositoryMove) string {
	return filepath.Join(r.GitDir, t.Stage.Name)
}

// holdsIndexLock reports whether a repository's index.lock is this transaction's, and not another git's.
func (t *transaction) holdsIndexLock(r repositoryMove) bool {
	return hostrepo.SameFile(r.indexLock(), t.stagedIndex(r))
}

func (t *transaction) save() error {
	return store.Save(t.checkpoints.Home, t.checkpoints.Path(journalName), t)
}

// openRepository returns a repository whose commands no signal interrupts.
func (t *transaction) openRepository(r repositoryMove) (*hostrepo.Repository, error) {
	ctx := context.WithoutCancel(t.checkpoints.Context())
	return hostrepo.Open(ctx, t.checkpoints.Record.Share.Host, r.Path)
}

// prepare writes the journal, and then stages the steps. It leaves nothing behind if it fails.
func prepare(s *checkpoint.Store, decision store.Decision, steps []*step, next checkpoint.Entry) (*transaction, error) {
	t := &transaction{
		Version:     checkpoint.Version,
		Decision:    decision.ID,
		Stage:       filetxn.New(s.Record.Share.Host),
		Entry:       next,
		checkpoints: s,
	}
	for _, st := range slices.Backward(steps) {
		t.Repositories = append(t.Repositories, repositoryMove{
			Path:    st.Base.Path,
			GitDir:  st.repo.GitDir,
			Branch:  st.Host.Branch,
			OldHead: st.Host.Head,
			NewHead: st.result.Head,
		})
	}
	if err := t.save(); err != nil {
		return nil, err
	}
	if err := t.stageAndSeal(steps); err != nil {
		return nil, errors.Join(err, t.cleanUp())
	}
	return t, nil
}

func (t *transaction) stageAndSeal(steps []*step) error {
	if err := t.stage(steps); err != nil {
		return err
	}
	// The repositories are opened now, while every file that their config may include is still the user's own.
	for _, r := range t.Repositories {
		repo, err := t.openRepository(r)
		if err != nil {
			return err
		}
		t.opened = append(t.opened, repo)
	}
	t.Sealed = true
	return t.save()
}

func (t *transaction) stage(steps []*step) error {
	if err := t.Stage.Create(); err != nil {
		return err
	}
	var indexes []string
	for i, st := range steps {
		if err := st.stageFiles(t.checkpoints, t.Stage); err != nil {
			return err
		}
		r := &t.Repositories[len(steps)-1-i]
		oldChecksum, err := st.stageIndex(t.checkpoints, t.stagedIndex(*r))
		if err != nil {
			return err
		}
		r.OldIndex = oldChecksum
		index, err := filepath.EvalSymlinks(t.stagedIndex(*r)) // Flush follows no link.
		if err != nil {
			return err
		}
		indexes = append(indexes, index)
	}
	t.Stage.RemoveEmptiedDirs()
	if err := t.Stage.Seal(); err != nil {
		return err
	}
	return filetxn.Flush(indexes)
}

// InProgress reports whether a clone has the journal of an apply.
func InProgress(place store.Clone) bool {
	_, err := os.Stat(place.Path(journalName))
	return !errors.Is(err, os.ErrNotExist)
}

// Recover finishes or rolls back an apply that was interrupted, if there is one.
func Recover(s *checkpoint.Store) error {
	t, err := store.Load[transaction](s.Path(journalName), checkpoint.Version)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	t.checkpoints = s
	outcome, err := filetxn.Recover(s.Home.Decision(s.Name, t.Decision), &t)
	if err != nil {
		return err
	}
	if t.Sealed {
		report.Say(fmt.Sprintf("an apply of %s was cut off, and has been %s", s.Name, outcome))
	}
	return nil
}

// Move locks the indexes, and then moves the files and the branches.
func (t *transaction) Move() error {
	for i, r := range t.Repositories {
		if err := t.lockIndex(r); err != nil {
			return err
		}
		branch, head, err := t.opened[i].ReadHead()
		if err != nil {
			return err
		}
		if branch != r.Branch || head != r.OldHead {
			return filetxn.ChangedError{Path: filepath.Join(r.GitDir, "HEAD")}
		}
	}
	if err := t.Stage.Move(); err != nil {
		return err
	}
	for i, r := range t.Repositories {
		if err := t.moveRef(t.opened[i], r.ref(), r.OldHead, r.NewHead); err != nil {
			return err
		}
	}
	return nil
}

// Finish puts the indexes in place, and advances the clone's base.
func (t *transaction) Finish() error {
	for _, r := range t.Repositories {
		if t.holdsIndexLock(r) {
			if err := atomicfile.Commit(r.indexLock(), r.index()); err != nil {
				return err
			}
		}
	}
	if t.checkpoints.Record.Find(t.Entry.Number) == nil {
		if err := t.checkpoints.Commit(t.Entry); err != nil {
			return err
		}
	}
	if err := t.cleanUp(); err != nil {
		return err
	}
	for _, r := range t.Repositories {
		if repo, err := t.openRepository(r); err == nil && r.OldHead != r.NewHead {
			// This only spares the next `git status` some reading.
			_ = repo.Unfiltered.Run("update-index", "-q", "--ignore-submodules", "--refresh")
		}
	}
	return nil
}

// Rollback moves the files and the branches back.
func (t *transaction) Rollback() error {
	if !t.Sealed {
		return t.cleanUp()
	}
	if err := t.Stage.MoveBack(); err != nil {
		return err
	}
	for _, r := range t.Repositories {
		repo, err := t.openRepository(r)
		if err != nil {
			continue // It has gone, and its branch with it.
		}
		now, _ := repo.Resolve(r.ref()) // A ref that cannot be read stays as it is.
		if now != r.NewHead {
			continue
		}
		if err := t.moveRef(repo, r.ref(), r.NewHead, r.OldHead); err != nil {
			return err
		}
	}
	return t.cleanUp()
}

// lockIndex takes git's own lock, with the staged index as its contents.
func (t *transaction) lockIndex(r repositoryMove) error {
	if !t.holdsIndexLock(r) {
		err := os.Link(t.stagedIndex(r), r.indexLock())
		if errors.Is(err, os.ErrExist) {
			return hint.New(r.indexLock()+" exists, so another git is at work there", "apply again when it has ended")
		}
		if err != nil {
			return err
		}
	}
	if checksum(r.index()) != r.OldIndex {
		return filetxn.ChangedError{Path: r.index()}
	}
	return nil
}

// moveRef moves a ref, or deletes it if to is empty. It succeeds if the ref is there afterwards, whoever moved it.
func (t *transaction) moveRef(repo *hostrepo.Repository, ref, from, to string) error {
	if from == to {
		return nil
	}
	args := []string{"update-ref", "--no-deref", "-m", "quoll apply " + t.checkpoints.Name, ref, to, from}
	if to == "" {
		args = []string{"update-ref", "-d", ref, from}
	}
	moveErr := repo.With("GIT_CONFIG_PARAMETERS='core.fsync=reference'").Run(args...)
	if now, err := repo.Resolve(ref); err == nil && now == to {
		return nil
	}
	return moveErr
}

// cleanUp removes all that the transaction has staged, and last its journal.
func (t *transaction) cleanUp() error {
	var errs []error
	for _, r := range t.Repositories {
		if t.holdsIndexLock(r) {
			errs = append(errs, os.Remove(r.indexLock()))
		}
		errs = append(errs, os.RemoveAll(t.stagedIndex(r)))
		errs = append(errs, os.RemoveAll(t.stagedIndex(r)+".lock"))
	}
	errs = append(errs, t.Stage.Remove())
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return os.Remove(t.checkpoints.Path(journalName))
}
