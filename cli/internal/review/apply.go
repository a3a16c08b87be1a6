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
	"quoll/cli/internal/report"
	"quoll/cli/internal/staging"
	"quoll/cli/internal/store"
	"quoll/schemas/job"
)

const journalVersion = 1

// A transaction is a review's staging.Part, and its own journal.
type transaction struct {
	Version  int    `json:"version"`
	Decision string `json:"decision"`
	// Sealed is set once all has been staged.
	Sealed  bool             `json:"sealed"`
	Stages  []*staging.Stage `json:"stages"`
	Applied []applied        `json:"applied"`

	review *Review
}

// An applied is a change, as far as the layer needs to be told of it.
type applied struct {
	Share int    `json:"share"`
	Path  []byte `json:"path"`
	Mode  uint32 `json:"mode"`
	Hash  string `json:"hash"`
}

// A batch is the changes to one share that are on one file system, and their stage.
type batch struct {
	share   int
	top     string
	changes []Change
}

// batchesOf stages each change in the highest directory from which it can be renamed into place.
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
			i, batches = len(batches), append(batches, &batch{share: c.Share, top: tops[parent]})
		}
		batches[i].changes = append(batches[i].changes, c)
	}
	return batches
}

// stageTop goes down from a share's root towards one of its directories, past mount points and what the user cannot write.
func stageTop(root, dir string) string {
	top, place := root, root
	var last, stat unix.Stat_t
	_ = unix.Lstat(root, &last) // Then making the stage fails, and says why.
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

// Stage prepares changes that have been admitted, for staging.Commit. It leaves nothing behind if it fails.
func (r *Review) Stage(ctx context.Context, decision store.Decision, changes []Change) (staging.Part, error) {
	t := &transaction{Version: journalVersion, Decision: decision.ID, review: r}
	batches := r.batchesOf(changes)
	for _, b := range batches {
		stage := staging.New(b.top)
		stage.Unlock = true // The guest could write in those, or has made them read-only itself.
		t.Stages = append(t.Stages, stage)
	}
	if err := t.save(); err != nil {
		return nil, err
	}
	for i, b := range batches {
		if err := r.fill(ctx, t.Stages[i], b); err != nil {
			return nil, errors.Join(err, t.TakeBack())
		}
	}
	for _, c := range changes {
		t.Applied = append(t.Applied, applied{c.Share, []byte(c.Path), c.After.Mode, c.After.Hash})
	}
	t.Sealed = true
	if err := t.save(); err != nil {
		return nil, errors.Join(err, t.clearUp())
	}
	return t, nil
}

// fill has the job write a batch's files, having first noted what each replaces.
func (r *Review) fill(ctx context.Context, stage *staging.Stage, b *batch) error {
	for number, c := range b.changes {
		place := filepath.Join(r.Shares[b.share].Host, c.Path)
		name, err := filepath.Rel(b.top, place)
		if err != nil {
			return err
		}
		file := staging.File{Path: []byte(name), Old: staging.Identify(place)}
		if c.After.Hash != "" {
			file.Staged = []byte(strconv.Itoa(number))
		}
		if file.Old != nil || file.Staged != nil {
			stage.Files = append(stage.Files, file)
		}
		if dir := (staging.Dir{Path: file.Path, Before: staging.DirMode(place), After: c.FolderMode}); dir.Before != 0 || dir.After != 0 {
			stage.Dirs = append(stage.Dirs, dir)
		}
	}
	if err := stage.Create(); err != nil {
		return err
	}
	folder, err := boot.OpenFolder(stage.NewDir())
	if err != nil {
		return err
	}
	defer folder.Close()
	var conflicts []Change
	err = r.run(ctx, b.share, job.Request{Which: job.RequestMsg_Which_stage, Stage: selectionOf(b.changes)}, b.changes, func(c Change) error {
		if c.DiskFull {
			return fmt.Errorf("cannot write %s: %w", c.Name, syscall.ENOSPC)
		}
		conflicts = append(conflicts, c)
		return nil
	}, folder)
	if err != nil {
		return err
	} else if err := r.refuseConflicts(conflicts); err != nil {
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
		if _, err := os.Stat(t.review.Shares[a.Share].Host); !errors.Is(err, os.ErrNotExist) {
			changes = append(changes, Change{Share: a.Share, Change: job.Change{Path: string(a.Path), After: job.State{Mode: a.Mode, Hash: a.Hash}}})
		}
	}
	failed, err := t.review.resolve(context.Background(), changes, func(s *job.Selection) job.Request {
		return job.Request{Which: job.RequestMsg_Which_settle, Settle: s}
	})
	if err != nil {
		return err
	} else if len(failed) > 0 {
		return fmt.Errorf("%s: %s", failed[0].Name, failed[0].Problem)
	}
	return os.Remove(t.review.JournalPath())
}

// TakeBack moves the files back.
func (t *transaction) TakeBack() error {
	for _, stage := range slices.Backward(t.Stages) {
		if !t.Sealed {
			break
		}
		if err := stage.MoveBack(); err != nil {
			return err
		}
	}
	return t.clearUp()
}

func (t *transaction) removeStages() error {
	var errs []error
	for _, stage := range t.Stages {
		errs = append(errs, stage.Remove())
	}
	return errors.Join(errs...)
}

func (t *transaction) clearUp() error {
	if err := t.removeStages(); err != nil {
		return err
	}
	return os.Remove(t.review.JournalPath())
}

// resumeApply ends a transaction that was cut off.
func (r *Review) resumeApply() error {
	t, err := store.Load[transaction](r.JournalPath(), journalVersion)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	t.review = r
	outcome, err := staging.Resume(r.home.Decision(r.Name, t.Decision), &t)
	if err == nil && t.Sealed {
		report.Say(fmt.Sprintf("an apply of %s was cut off, and has been %s", r.Name, outcome))
	}
	return err
}

// ResumeAll ends every apply that was cut off, unless another command is at work on its review.
func ResumeAll(home *store.Home, worker boot.Worker) (errs []error) {
	for _, stored := range home.Reviews() {
		if !stored.IsApplying() || stored.Busy() {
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
