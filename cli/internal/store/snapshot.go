package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
	"quoll/cli/internal/store/sparse"
	"quoll/internal/hint"
	"quoll/internal/vmdir"
)

const (
	// snapshotVersion covers a snapshot's record and its disk, which is laid out as its VM's is.
	snapshotVersion    = 1
	snapshotRecordName = "snapshot.json"
)

// A Snapshot is a copy of a VM's disk. It lies in the VM's directory, and is removed with it.
type Snapshot struct {
	Version int       `json:"version"`
	Created time.Time `json:"created"`

	Name     string `json:"-"`
	DiskPath string `json:"-"`
}

// A DiskWriter writes a disk into an empty file.
type DiskWriter func(disk *os.File) error

// errDiskChanged means that a copy may not show the disk as it was at any one moment.
var errDiskChanged = hint.New(
	"the disk was written while it was being copied, so the guest has not frozen it", "stop the VM first")

// CopyOf returns a function that copies a disk. The copy fails if the disk is written meanwhile, so nothing rests on a
// guest's word that it has frozen the disk.
func CopyOf(ctx context.Context, path string) DiskWriter {
	return func(disk *os.File) error {
		source, err := os.Open(path)
		if err != nil {
			return err
		}
		defer source.Close()
		before, err := source.Stat()
		if err != nil {
			return err
		}
		// A write within the same tick of the kernel's clock would leave the modification time as it is.
		const tick = 10 * time.Millisecond
		time.Sleep(min(tick, time.Until(before.ModTime().Add(tick))))
		if err := sparse.Copy(ctx, disk, source); err != nil {
			return err
		}
		after, err := source.Stat()
		if err != nil {
			return err
		}
		if !after.ModTime().Equal(before.ModTime()) {
			return errDiskChanged
		}
		return nil
	}
}

func (v VM) snapshots() string              { return v.path("snapshots") }
func (v VM) snapshotDir(name string) string { return filepath.Join(v.snapshots(), name) }

// Snapshot finds one of the VM's snapshots by name.
func (v VM) Snapshot(name string) (Snapshot, error) {
	if err := config.CheckSnapshotName(name); err != nil {
		return Snapshot{}, err
	}
	snapshot, err := Load[Snapshot](filepath.Join(v.snapshotDir(name), snapshotRecordName), snapshotVersion)
	snapshot.Name = name
	snapshot.DiskPath = filepath.Join(v.snapshotDir(name), vmdir.DiskName)
	return snapshot, v.explainMissingSnapshot(name, err)
}

func (v VM) explainMissingSnapshot(name string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		err := fmt.Errorf("%s has no snapshot named %s", v.Name, name)
		return hint.Wrapf(err, "`quoll snapshot ls %s` lists them", v.Name)
	}
	return err
}

// Snapshots returns the snapshots that can be read, the oldest first, and the others' errors.
func (v VM) Snapshots() ([]Snapshot, error) {
	snapshots, err := loadEach(v.snapshots(), v.Snapshot)
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return a.Created.Compare(b.Created) })
	return snapshots, err
}

// loadEach loads each name in a directory, which need not exist. It returns what was loaded, and the others' errors.
func loadEach[T any](dir string, load func(name string) (T, error)) ([]T, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	errs := []error{err}
	var records []T
	for _, entry := range entries {
		record, err := load(entry.Name())
		if err != nil {
			errs = append(errs, err)
			continue
		}
		records = append(records, record)
	}
	return records, errors.Join(errs...)
}

// NextSnapshotName returns the prefix followed by a number above that of any snapshot which is named in that way.
func (v VM) NextSnapshotName(prefix string) string {
	entries, _ := os.ReadDir(v.snapshots()) // There may be none yet.
	last := 0
	for _, entry := range entries {
		digits, hasPrefix := strings.CutPrefix(entry.Name(), prefix)
		if number, err := strconv.Atoi(digits); hasPrefix && err == nil {
			last = max(last, number)
		}
	}
	return prefix + strconv.Itoa(last+1)
}

// AddSnapshot stores a snapshot and returns its name, which is the next number if none is given.
// The caller holds the update lock.
func (v VM) AddSnapshot(name string, writeDisk DiskWriter) (string, error) {
	if name == "" {
		name = v.NextSnapshotName("")
	}
	if err := config.CheckSnapshotName(name); err != nil {
		return "", err
	}
	if _, err := os.Stat(v.snapshotDir(name)); err == nil {
		err := fmt.Errorf("%s has a snapshot named %s already", v.Name, name)
		return "", hint.Wrapf(err, "choose another name, or remove it with `quoll snapshot rm %s %s`", v.Name, name)
	}

	scratch, err := v.home.files.NewScratch()
	if err != nil {
		return "", err
	}
	defer scratch.Discard()
	if err := atomicfile.WriteVia(scratch.Path("new"), scratch.Path(vmdir.DiskName), writeDisk); err != nil {
		return "", err
	}
	record := Snapshot{Version: snapshotVersion, Created: time.Now().UTC()}
	if err := Save(v.home, scratch.Path(snapshotRecordName), record); err != nil {
		return "", err
	}
	// MkdirAll would bring back the directory of a VM that has been removed meanwhile.
	if err := os.Mkdir(v.snapshots(), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	if err := atomicfile.CommitFile(scratch.Dir, v.snapshotDir(name)); err != nil {
		return "", err
	}
	return name, atomicfile.SyncDir(v.Dir)
}

// RemoveSnapshot removes a snapshot, even one that cannot be read. The caller holds the update lock.
func (v VM) RemoveSnapshot(name string) error {
	if err := config.CheckSnapshotName(name); err != nil {
		return err
	}
	return v.explainMissingSnapshot(name, v.home.remove(v.snapshotDir(name)))
}

// ReplaceDisk replaces the VM's disk, whole or not at all. The lock is on the old disk, so it is of no
// further use for starting the VM.
func (c *RunLock) ReplaceDisk(writeDisk DiskWriter) error {
	return c.home.Replace(c.DiskPath(), writeDisk)
}

// HasDisk reports whether the VM's disk is still the one that was locked.
func (c *RunLock) HasDisk() bool { return flock.StillAt(c.Disk, c.DiskPath()) }
