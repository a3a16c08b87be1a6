package work

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/history"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/store/historystore"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/workdir"
	"quoll/internal/audit"
	"quoll/internal/hint"
)

// A Checkpoint is one item of `undo --list`.
type Checkpoint struct {
	// Share is the directory on the host, and Mode is "clone" or "rw".
	Share string `json:"share"`
	Mode  string `json:"mode"`
	clone.Entry

	// KeptBytes is what an rw share's checkpoint takes. It is zero if nothing was changed before the next.
	KeptBytes int64 `json:"kept_bytes,omitempty"`
}

// Work describes what a clone's checkpoint has, or what followed an rw share's.
func (c Checkpoint) Work() string {
	switch {
	case c.Mode == config.Clone:
		return c.Entry.Work()
	case c.KeptBytes == 0:
		return "no changes followed"
	default:
		return "changes followed"
	}
}

// Checkpoints lists those of each of a VM's clones and live shares.
func Checkpoints(m vm.Manager, name string) ([]Checkpoint, error) {
	shares, err := undoables(m, name)
	if err != nil {
		return nil, err
	}
	var list []Checkpoint
	for _, share := range shares {
		list = append(list, share.checkpoints()...)
	}
	return list, nil
}

// An undoable is a share that has checkpoints: a clone, or else a live share.
type undoable struct {
	host  string
	clone *cloneStatus

	history historystore.History
	record  historystore.Record
}

func (u undoable) checkpoints() []Checkpoint {
	var list []Checkpoint
	if u.clone != nil {
		for _, entry := range u.clone.Checkpoints {
			list = append(list, Checkpoint{Share: u.host, Mode: config.Clone, Entry: entry})
		}
	}
	for _, c := range u.record.Checkpoints {
		list = append(list, Checkpoint{
			Share:     u.host,
			Mode:      config.ReadWrite,
			Entry:     clone.Entry{Number: c.Number, Time: c.Time, Reason: "before " + c.Reason},
			KeptBytes: u.history.Usage(c.Number).Bytes,
		})
	}
	return list
}

// undoables says why if there are none.
func undoables(m vm.Manager, name string) ([]undoable, error) {
	clones, err := cloneStatuses(m, name)
	if err != nil {
		return nil, err
	}
	var shares []undoable
	for _, status := range clones {
		shares = append(shares, undoable{host: status.Share.Host, clone: &status})
	}
	for _, h := range m.Histories(name) {
		record, err := h.Record()
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		if len(record.Checkpoints) > 0 {
			shares = append(shares, undoable{host: record.Share.Host, history: h, record: record})
		}
	}
	if len(shares) > 0 {
		return shares, nil
	}
	_, record, err := m.Find(name)
	switch s := record.Settings; {
	case err != nil:
		return nil, err
	case len(s.LiveShares()) > 0 && s.UndoLimit() == 0:
		return nil, hint.Wrapf(fmt.Errorf("%s has undo turned off", name),
			"run `quoll update %s --undo-size 10G`", name)
	case len(s.LiveShares())+len(s.Clones()) > 0:
		return nil, fmt.Errorf("%s has no checkpoints, since it has not been started", name)
	}
	return nil, hint.New(name+" has no clone, and no folder in rw mode",
		"make one with --share FOLDER:clone or --share FOLDER:rw")
}

// FindToUndo is FindHere, but also finds the VM that has last changed the working directory through a live share.
func FindToUndo(m vm.Manager) (string, error) {
	here, err := workdir.Real()
	if err != nil {
		return "", err
	}
	var name string
	var newest time.Time
	for _, h := range m.Histories("") {
		record, _ := h.Record() // One that cannot be read has no share.
		if _, inside := config.Within(record.Share.Host, here); !inside {
			continue
		}
		if changed := h.TotalUsage(record).Changed; changed.After(newest) {
			name, newest = h.Name, changed
		}
	}
	if name == "" {
		return FindHere(m)
	}
	for _, place := range m.Clones("") {
		status, _ := clone.StatusOf(place) // Likewise.
		if _, inside := config.Within(status.Share.Host, here); inside && !status.InReview && place.Name != name {
			return "", hint.New("several VMs have checkpoints of this folder", "name one of "+name+", "+place.Name)
		}
	}
	return name, nil
}

// Undo takes a VM's clone or live share back to the checkpoint with that number. With nil, it goes back to before the
// last command that changed it. It asks, unless the user has agreed already.
func Undo(ctx context.Context, m vm.Manager, name string, number *int, agreed bool) error {
	share, err := chooseUndoable(m, name)
	if err != nil {
		return err
	}
	if share.clone != nil {
		return undoClone(ctx, m, share.clone.place, number, agreed)
	}
	defer removeUnusedReviews(m)
	err = history.Undo(ctx, m, share.history, number, agreed)
	if err == nil || errors.Is(err, exit.NotDone) {
		ReportKept(m, name)
	}
	return err
}

func undoClone(ctx context.Context, m vm.Manager, place store.Clone, number *int, agreed bool) error {
	name := place.Name
	if !agreed && !prompt.Possible() {
		return hint.Wrapf(errors.New("there is no terminal on which to ask"),
			"look with `quoll undo %s --list`, then add --yes", name)
	}
	return withCloneAndGuest(ctx, m, place, func(c *clone.Clone) error {
		if c.HasGuest() {
			_ = c.Checkpoint(false) // If the clone cannot be read, Undo says so and makes it anew.
		}
		status := c.Status()
		target, err := chooseCheckpoint(name, status, number)
		if err != nil {
			return err
		}
		question := fmt.Sprintf("Go from %s back to checkpoint %d of %s, with %s?",
			status.Latest.Work(), target.Number, report.Time(target.Time), target.Work())
		if !agreed && !prompt.Yes(ctx, question) {
			report.Say("nothing has changed")
			return exit.NotDone
		}
		replaced, err := c.Undo(target.Number)
		if err != nil {
			return err
		}
		reason := fmt.Sprintf("undo --to %d", target.Number)
		m.Note(name, status.VMID, audit.Event{Kind: audit.EventChange, Target: status.Share.Host, Reason: reason})
		report.Advise(fmt.Sprintf("the clone is back at checkpoint %d, with %s", target.Number, target.Work()),
			fmt.Sprintf("`quoll undo %s --to %d` brings back what it had", name, replaced))
		return c.Publish()
	})
}

// chooseUndoable returns a VM's only such share, or else the closest that the working directory is in.
// Of two at one path, it takes the one that the VM has now.
func chooseUndoable(m vm.Manager, name string) (undoable, error) {
	shares, err := undoables(m, name)
	if err != nil {
		return undoable{}, err
	}
	if len(shares) == 1 {
		return shares[0], nil
	}
	here, _ := workdir.Real()    // Then it is in none of them.
	_, record, _ := m.Find(name) // One that has gone has no share now.
	var closest undoable
	for _, share := range shares {
		_, inside := config.Within(share.host, here)
		isCurrent := slices.Contains(record.Settings.Shares, share.record.Share)
		if inside && (len(share.host) > len(closest.host) || share.host == closest.host && isCurrent) {
			closest = share
		}
	}
	if closest.host == "" {
		return closest, hint.New(name+" has checkpoints of several folders", "run this in the one to take back")
	}
	return closest, nil
}

func chooseCheckpoint(name string, status clone.Status, typed *int) (clone.Entry, error) {
	number := status.UndoTo
	if typed != nil {
		number = *typed
	} else if number == 0 {
		return clone.Entry{}, hint.Wrapf(fmt.Errorf("no command has changed the clone of %s", name),
			"`quoll undo %s --list` shows its checkpoints", name)
	}
	for _, entry := range status.Checkpoints {
		if entry.Number == number {
			return entry, nil
		}
	}
	return clone.Entry{}, hint.Wrapf(fmt.Errorf("%s has no checkpoint %d", name, number),
		"`quoll undo %s --list` shows those that it has", name)
}
