package historystore

import (
	"errors"
	"fmt"
	"os"
	"time"

	"quoll/cli/internal/store/flock"
)

const (
	// MaxAge is how long a checkpoint is kept after the last change that it can undo.
	MaxAge = 7 * 24 * time.Hour

	// maxCheckpoints bounds those of one history.
	maxCheckpoints = 1000

	// LockTimeout outlasts most undos.
	LockTimeout = time.Minute
)

// ErrFull means that a command shares the last checkpoint, since there is no room for another.
var ErrFull = errors.New("the earlier ones fill --undo-size, and a command that still runs needs them")

// Start makes the checkpoint from before a VM starts, and the history if need be.
func (h History) Start(owner Owner, runsCommand bool) error {
	var l *Locked
	err := os.ErrNotExist
	for errors.Is(err, os.ErrNotExist) { // That of an earlier VM may be swept at any time, until it is locked.
		if err := os.MkdirAll(h.CheckpointsPath(), 0o700); err != nil {
			return err
		}
		l, err = h.Lock(LockTimeout)
	}
	if err != nil {
		return err
	}
	defer l.Close()
	l.Record.Owner = owner
	l.Record.OwnCommand = 0
	if owner.Limit == 0 {
		return l.save()
	}
	if _, err := l.Trim(); err != nil {
		return err
	}
	l.addOrRenew("the VM's start")
	if runsCommand {
		l.Record.OwnCommand = l.last()
	}
	return l.commit()
}

// Begin makes the checkpoint from before a command, and pins it.
func (h History) Begin(reason string) (pin *os.File, _ error) {
	l, err := h.Lock(LockTimeout)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	hasRoom, err := l.Trim()
	if err != nil {
		return nil, err
	}
	if !hasRoom {
		pin, err := h.Pin(l.last())
		return pin, errors.Join(err, ErrFull)
	}
	l.addOrRenew(reason)
	if err := l.commit(); err != nil {
		return nil, err
	}
	return h.Pin(l.last())
}

// BeginUndo makes two checkpoints: one for the undo's own changes, and one for what a running guest does meanwhile.
func (l *Locked) BeginUndo(to int) error {
	l.add(fmt.Sprint("undo --to ", to))
	l.Record.Checkpoints[len(l.Record.Checkpoints)-1].UndoTo = to
	l.Record.Undoing = &Undo{To: to, As: l.last()}
	l.add("what followed the undo")
	return l.commit()
}

// ResumeUndo makes the checkpoints that BeginUndo may not have got to.
func (l *Locked) ResumeUndo() error { return l.makeDirs() }

// EndUndo records that no undo is under way.
func (l *Locked) EndUndo() error {
	l.Record.Undoing = nil
	return l.save()
}

// last returns zero if there is no checkpoint.
func (l *Locked) last() int {
	if len(l.Record.Checkpoints) == 0 {
		return 0
	}
	return l.Record.Checkpoints[len(l.Record.Checkpoints)-1].Number
}

func (l *Locked) add(reason string) {
	checkpoint := Checkpoint{Number: l.last() + 1, Time: time.Now().UTC(), Reason: reason}
	l.Record.Checkpoints = append(l.Record.Checkpoints, checkpoint)
}

// addOrRenew uses the last checkpoint again if nothing has changed since.
func (l *Locked) addOrRenew(reason string) {
	if l.last() == 0 || !l.Usage(l.last()).Changed.IsZero() {
		l.add(reason)
		return
	}
	renewed := Checkpoint{Number: l.last(), Time: time.Now().UTC(), Reason: reason}
	l.Record.Checkpoints[len(l.Record.Checkpoints)-1] = renewed
}

// commit saves the record first, so that fsd never fills a checkpoint that it does not list.
func (l *Locked) commit() error {
	if err := l.save(); err != nil {
		return err
	}
	return l.makeDirs()
}

// makeDirs makes those of the newest checkpoints in order, since fsd looks only for the next.
func (l *Locked) makeDirs() error {
	const mostAdded = 2
	for _, checkpoint := range l.Record.Checkpoints[max(0, len(l.Record.Checkpoints)-mostAdded):] {
		if err := os.MkdirAll(l.checkpointPath(checkpoint.Number), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// Trim removes the oldest checkpoints while they are past a bound, and reports whether there is room for another.
// It keeps the last one, and for the bounds on size and number also the last that has a change.
func (l *Locked) Trim() (hasRoom bool, _ error) {
	total := l.TotalUsage(l.Record)
	isOver := func() bool { return total.Bytes > l.Record.Limit || len(l.Record.Checkpoints) >= maxCheckpoints }
	for len(l.Record.Checkpoints) > 1 {
		oldest := l.Record.Checkpoints[0].Number
		usage := l.Usage(oldest)
		isExpired := time.Since(l.Record.Checkpoints[1].Time) > MaxAge
		if !isExpired && (!isOver() || usage.Changed.Equal(total.Changed)) {
			break
		}
		//guard:running-commands-keep-their-checkpoint false && ($)
		isNeeded := flock.HasHolders(l.pinPath(oldest)) || !isExpired && oldest == l.Record.OwnCommand
		if isNeeded || l.Record.Undoing != nil {
			return !isOver(), nil
		}
		if err := l.removeOldest(); err != nil {
			return false, err
		}
		total.Bytes -= usage.Bytes
	}
	return true, nil
}

// removeOldest takes the directory away first. A checkpoint that is listed and has none has no changes to undo.
func (l *Locked) removeOldest() error {
	oldest := l.Record.Checkpoints[0].Number
	err := l.store.files.Remove(l.checkpointPath(oldest), func() {})
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_ = os.Remove(l.pinPath(oldest)) // It may never have been pinned.
	l.Record.Checkpoints = l.Record.Checkpoints[1:]
	return l.save()
}
