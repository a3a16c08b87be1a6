package review

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/filetxn"
	"quoll/cli/internal/nofollow"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/schemas/fsdjob"
)

const journalVersion = 1

// transaction is a review's filetxn.Part. It is stored as its own journal.
type transaction struct {
	Version  int    `json:"version"`
	Decision string `json:"decision"`
	// Sealed is set once everything has been staged. Until then, nothing has been moved.
	Sealed  bool             `json:"sealed"`
	Stages  []*filetxn.Stage `json:"stages"`
	Applied []appliedChange  `json:"applied"`

	review *Review
}

// appliedChange is what the layer must be told of a change once that has been applied.
type appliedChange struct {
	Share int    `json:"share"`
	Path  []byte `json:"path"`
	Mode  uint32 `json:"mode"`
	Hash  string `json:"hash"`
}

// batch is the changes to one share that are on one file system. Their stage is in top.
type batch struct {
	share   int
	top     string
	changes []Change
}

// batchesOf groups changes by the highest directory from which each can be renamed into place.
func (r *Review) batchesOf(changes []Change) (batches []*batch) {
	tops := map[string]string{}
	for _, c := range changes {
		root := r.Shares[c.Share].Host
		parent := filepath.Dir(filepath.Join(root, c.Path))
		if tops[parent] == "" {
			tops[parent] = stageTop(root, filepath.Dir(c.Path))
		}
		i := slices.IndexFunc(batches, func(b *batch) bool { return b.share == c.Share && b.top == tops[parent] })
		if i < 0 {
			i = len(batches)
			batches = append(batches, &batch{share: c.Share, top: tops[parent]})
		}
		batches[i].changes = append(batches[i].changes, c)
	}
	return batches
}

// stageTop returns where to stage the changes in one of a share's directories. It goes down from the root towards
// dir, past mount points and past directories that the user cannot write.
func stageTop(root, dir string) string {
	top, place := root, root
	var last, stat unix.Stat_t
	_ = unix.Lstat(root, &last) // If this fails, so does making the stage, which says why.
	for name := range strings.SplitSeq(dir, "/") {
		place = filepath.Join(place, name)
		if unix.Lstat(place, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			break
		}
		if stat.Dev != last.Dev || unix.Access(top, unix.W_OK) != nil {
			top = place
		}
		last = stat
	}
	return top
}

// Stage prepares applicable changes for filetxn.Commit. It leaves nothing behind if it fails.
func (r *Review) Stage(ctx context.Context, decision store.Decision, changes []Change) (filetxn.Part, error) {
	t := &transaction{Version: journalVersion, Decision: decision.ID, review: r}
	batches := r.batchesOf(changes)
	for _, b := range batches {
		stage := filetxn.New(b.top)
		stage.Unlock = true // The guest could write in those, or has made them read-only itself.
		t.Stages = append(t.Stages, stage)
	}
	if err := t.save(); err != nil {
		return nil, err
	}
	for i, b := range batches {
		if err := r.stageBatch(ctx, t.Stages[i], b); err != nil {
			return nil, errors.Join(err, t.Rollback())
		}
	}
	for _, c := range changes {
		applied := appliedChange{Share: c.Share, Path: []byte(c.Path), Mode: c.After.Mode, Hash: c.After.Hash}
		t.Applied = append(t.Applied, applied)
	}
	t.Sealed = true
	if err := t.save(); err != nil {
		return nil, errors.Join(err, t.cleanUp())
	}
	return t, nil
}

// stageBatch has the job write a batch's files, after noting what each replaces. The job names each by its index.
func (r *Review) stageBatch(ctx context.Context, stage *filetxn.Stage, b *batch) error {
	for number, c := range b.changes {
		place := filepath.Join(r.Shares[b.share].Host, c.Path)
		name, err := filepath.Rel(b.top, place)
		if err != nil {
			return err
		}
		file := filetxn.File{Path: []byte(name), Old: filetxn.Identify(place)}
		if c.After.Hash != "" {
			file.Staged = []byte(strconv.Itoa(number))
		}
		if file.Old != nil || file.Staged != nil {
			stage.Files = append(stage.Files, file)
		}
		dir := filetxn.Dir{Path: file.Path, Before: filetxn.DirMode(place), After: c.FolderMode}
		if dir.Before != 0 || dir.After != 0 {
			stage.Dirs = append(stage.Dirs, dir)
		}
	}
	if err := stage.Create(); err != nil {
		return err
	}
	folder, err := nofollow.OpenDir(stage.NewDir())
	if err != nil {
		return err
	}
	defer folder.Close()
	var conflicts []Change
	err = r.call(ctx, jobCall{
		share:    b.share,
		request:  fsdjob.Request{Which: fsdjob.RequestMsg_Which_stage, Stage: selectionOf(b.changes)},
		changes:  b.changes,
		writable: []*os.File{folder},
		onChange: func(c Change) error {
			if c.DiskFull {
				return fmt.Errorf("cannot write %s: %w", c.Name, syscall.ENOSPC)
			}
			conflicts = append(conflicts, c)
			return nil
		},
	})
	if err != nil {
		return err
	}
	if err := r.refuseConflicts(conflicts); err != nil {
		return err
	}
	return stage.Seal()
}

func (t *transaction) save() error { return store.Save(t.review.home, t.review.JournalPath(), t) }

// Move moves the files of every stage.
func (t *transaction) Move() error {
	for _, stage := range t.Stages {
		if err := stage.Move(); err != nil {
			return err
		}
	}
	return nil
}

// Finish tells the layers what has been applied.
func (t *transaction) Finish() error {
	if err := t.removeStages(); err != nil {
		return err
	}
	var changes []Change
	for _, a := range t.Applied {
		if _, err := os.Stat(t.review.Shares[a.Share].Host); errors.Is(err, os.ErrNotExist) {
			continue
		}
		change := fsdjob.Change{Path: string(a.Path), After: fsdjob.State{Mode: a.Mode, Hash: a.Hash}}
		changes = append(changes, Change{Share: a.Share, Change: change})
	}
	failed, err := t.review.resolve(context.Background(), changes, func(s *fsdjob.Selection) fsdjob.Request {
		return fsdjob.Request{Which: fsdjob.RequestMsg_Which_settle, Settle: s}
	})
	if err != nil {
		return err
	}
	if len(failed) > 0 {
		return fmt.Errorf("%s: %s", failed[0].Name, failed[0].Problem)
	}
	return os.Remove(t.review.JournalPath())
}

// Rollback moves the files back.
func (t *transaction) Rollback() error {
	if !t.Sealed {
		return t.cleanUp()
	}
	for _, stage := range slices.Backward(t.Stages) {
		if err := stage.MoveBack(); err != nil {
			return err
		}
	}
	return t.cleanUp()
}

func (t *transaction) removeStages() error {
	var errs []error
	for _, stage := range t.Stages {
		errs = append(errs, stage.Remove())
	}
	return errors.Join(errs...)
}

func (t *transaction) cleanUp() error {
	if err := t.removeStages(); err != nil {
		return err
	}
	return os.Remove(t.review.JournalPath())
}

// recoverApply finishes or rolls back an apply that was interrupted, if there is one.
func (r *Review) recoverApply() error {
	t, err := store.Load[transaction](r.JournalPath(), journalVersion)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	t.review = r
	outcome, err := filetxn.Recover(r.home.Decision(r.Name, t.Decision), &t)
	if err == nil && t.Sealed {
		report.Say(fmt.Sprintf("an apply of %s was cut off, and has been %s", r.Name, outcome))
	}
	return err
}

// RecoverAll recovers every apply that was interrupted, unless another command is at work on its review.
func RecoverAll(home *store.Home, worker boot.Worker) (errs []error) {
	for _, stored := range home.Reviews() {
		if !stored.IsApplying() || stored.Locked() {
			continue
		}
		r, err := Open(home, worker, stored)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		r.Close()
	}
	return errs
}
