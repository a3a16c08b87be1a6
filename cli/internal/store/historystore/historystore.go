// Package historystore keeps the checkpoints of live shares, which `quoll undo` goes back to.
//
// A history is a directory with a record, and with a directory for each checkpoint. This package makes and removes
// those. fsd fills the newest with what the guest destroys, and only a jailed fsd ever reads them.
//
// A history's own directory is its lock, which a command holds while it changes the record. A command that needs a
// checkpoint to stay holds a shared lock on that one's pin.
package historystore

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
)

// version covers the record, and the format of fsd's logs.
const version = 1

// A Store has every history of one user.
type Store struct {
	dir   string
	files atomicfile.Writer
}

// New returns the store in a directory, which is made with the first history.
func New(dir string, files atomicfile.Writer) *Store { return &Store{dir: dir, files: files} }

// A History is that of one live share. It goes by the VM's name, and outlives the VM.
type History struct {
	// Name is the VM's name, and Key stands for the share.
	Name, Key string
	store     *Store
}

// An Owner is the VM that last had the share, with the settings that an undo needs.
type Owner struct {
	VMID       string       `json:"vm_id"`
	Share      config.Share `json:"share"`
	Unprotect  []string     `json:"unprotect"`
	Limit      int64        `json:"limit_bytes"`
	LayerBytes int64        `json:"layer_bytes"`
}

// A Record lists a history's checkpoints, oldest first.
type Record struct {
	Version int `json:"version"`
	Owner
	Checkpoints []Checkpoint `json:"checkpoints"`

	// OwnCommand is the checkpoint from before the VM's own command, or zero.
	OwnCommand int `json:"own_command,omitempty"`

	// Undoing is set from before an undo's first change until after its last.
	Undoing *Undo `json:"undoing,omitempty"`
}

// NotUndone returns the checkpoints that the guest's changes followed, without those that an undo has taken back.
func (r Record) NotUndone() []Checkpoint {
	var left []Checkpoint
	undoneFrom := math.MaxInt
	for _, checkpoint := range slices.Backward(r.Checkpoints) {
		if checkpoint.Number >= undoneFrom {
			continue
		}
		if checkpoint.UndoTo != 0 {
			undoneFrom = checkpoint.UndoTo
		} else {
			left = append(left, checkpoint)
		}
	}
	slices.Reverse(left)
	return left
}

// A Checkpoint is the state of the share at one time.
type Checkpoint struct {
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`

	// UndoTo is set if the changes which followed are not the guest's, but those of an undo to that checkpoint.
	UndoTo int `json:"undo_to,omitempty"`
}

// An Undo goes back to one checkpoint, and has its own changes recorded in another.
type Undo struct {
	To int `json:"to"`
	As int `json:"as"`
}

// History returns the place for the history of a VM's share, which need not exist yet.
func (s *Store) History(name, key string) History { return History{Name: name, Key: key, store: s} }

// Histories lists those of one VM, or if the name is empty, those of every VM.
func (s *Store) Histories(name string) []History {
	entries, _ := os.ReadDir(s.dir) // It may not have been made yet.
	var histories []History
	for _, entry := range entries {
		owner, key, _ := strings.Cut(entry.Name(), "@")
		if config.CheckVMName(owner) == nil && (name == "" || name == owner) {
			histories = append(histories, s.History(owner, key))
		}
	}
	return histories
}

// Path returns the history's directory.
func (h History) Path() string { return filepath.Join(h.store.dir, h.Name+"@"+h.Key) }

// CheckpointsPath returns the directory that fsd is given.
func (h History) CheckpointsPath() string { return filepath.Join(h.Path(), "checkpoints") }

func (h History) recordPath() string { return filepath.Join(h.Path(), "history.json") }

func (h History) checkpointPath(number int) string {
	return filepath.Join(h.CheckpointsPath(), strconv.Itoa(number))
}

func (h History) pinPath(number int) string {
	return filepath.Join(h.Path(), strconv.Itoa(number)+".pin")
}

// Record reads the history's record.
func (h History) Record() (Record, error) { return atomicfile.Load[Record](h.recordPath(), version) }

// Pin keeps a checkpoint and all later ones, until the file is closed.
func (h History) Pin(number int) (*os.File, error) {
	return flock.File(h.pinPath(number), flock.Shared, time.Second)
}

// A Usage is what has been recorded since one checkpoint, and before the next.
type Usage struct {
	Bytes int64

	// Changed is zero if nothing has been recorded.
	Changed time.Time
}

// Usage measures one checkpoint.
func (h History) Usage(number int) Usage {
	entries, _ := os.ReadDir(h.checkpointPath(number)) // One that has gone takes no space.
	var usage Usage
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		usage.Bytes += info.Size()
		if info.ModTime().After(usage.Changed) {
			usage.Changed = info.ModTime()
		}
	}
	return usage
}

// TotalUsage measures all of a record's checkpoints.
func (h History) TotalUsage(record Record) Usage {
	var total Usage
	for _, checkpoint := range record.Checkpoints {
		usage := h.Usage(checkpoint.Number)
		total.Bytes += usage.Bytes
		if usage.Changed.After(total.Changed) {
			total.Changed = usage.Changed
		}
	}
	return total
}

// A Locked is a history that no other command can change, until it is closed.
type Locked struct {
	History
	Record Record
	lock   *os.File
}

// Lock waits for up to timeout. It fails with os.ErrNotExist if there is no such history.
func (h History) Lock(timeout time.Duration) (*Locked, error) {
	lock, err := flock.Dir(h.Path(), flock.Exclusive, timeout)
	if errors.Is(err, flock.ErrLocked) {
		return nil, fmt.Errorf("another command is at work on the checkpoints of %s", h.Name)
	}
	if err != nil {
		return nil, err
	}
	record, err := h.Record()
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, errors.Join(err, lock.Close())
	}
	return &Locked{History: h, Record: record, lock: lock}, nil
}

// Close releases the lock.
func (l *Locked) Close() {
	_ = l.lock.Close() // Nothing was written to it.
}

func (l *Locked) save() error {
	l.Record.Version = version
	return atomicfile.Save(l.store.files, l.recordPath(), l.Record)
}

// Remove deletes the history, unless another command has locked it or isWanted then says to keep it.
func (h History) Remove(isWanted func() bool) error {
	lock, err := flock.Dir(h.Path(), flock.Exclusive, 0)
	if err != nil {
		return err
	}
	defer lock.Close()
	if isWanted() {
		return flock.ErrLocked
	}
	return h.store.files.Remove(h.Path(), func() {})
}
