package store

import (
	"cmp"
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
)

// snapshotVersion covers a snapshot's record and its disk, which is laid out as its VM's.
const snapshotVersion = 1

// A Snapshot is a copy of a VM's disk. It lies in the VM's folder, and goes with it.
type Snapshot struct {
	Version int       `json:"version"`
	Created time.Time `json:"created"`

	Name     string `json:"-"`
	DiskPath string `json:"-"`
}

// A Filler writes a disk into an empty file.
type Filler func(disk *os.File) error

// errChanged means that a copy may be of no one moment.
var errChanged = errors.New("the disk was written while it was being copied, so the guest has not frozen it\nhint: stop the VM first")

// CopyOf returns a Filler that copies a disk, and fails if that is written meanwhile. So nothing rests on a guest's word.
func CopyOf(ctx context.Context, path string) Filler {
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
		// A write within the same tick of the kernel's clock would leave the time as it is.
		const tick = 10 * time.Millisecond
		time.Sleep(min(tick, time.Until(before.ModTime().Add(tick))))
		if err := copySparse(ctx, disk, source); err != nil {
			return err
		}
		after, err := source.Stat()
		if err == nil && !after.ModTime().Equal(before.ModTime()) {
			return errChanged
		}
		return err
	}
}

func (v VM) snapshots() string { return filepath.Join(v.Folder, "snapshots") }

// Snapshot finds one by name.
func (v VM) Snapshot(name string) (Snapshot, error) {
	if err := config.CheckSnapshotName(name); err != nil {
		return Snapshot{}, err
	}
	s, err := Load[Snapshot](filepath.Join(v.snapshots(), name, "snapshot.json"), snapshotVersion)
	s.Name, s.DiskPath = name, filepath.Join(v.snapshots(), name, diskName)
	return s, v.noSnapshot(name, err)
}

func (v VM) noSnapshot(name string, err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%s has no snapshot named %s\nhint: `quoll snapshot ls %[1]s` lists them", v.Name, name)
	}
	return err
}

// Snapshots lists those that can be read, the oldest first.
func (v VM) Snapshots() (all []Snapshot, _ error) {
	entries, err := os.ReadDir(v.snapshots())
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		s, unreadable := v.Snapshot(entry.Name())
		if err = errors.Join(err, unreadable); unreadable == nil {
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b Snapshot) int { return a.Created.Compare(b.Created) })
	return all, err
}

// NextSnapshotName returns the prefix, and a number above that of any snapshot which is named so.
func (v VM) NextSnapshotName(prefix string) string {
	entries, _ := os.ReadDir(v.snapshots()) // There may be none yet.
	last := 0
	for _, entry := range entries {
		if digits, hasPrefix := strings.CutPrefix(entry.Name(), prefix); hasPrefix {
			number, _ := strconv.Atoi(digits)
			last = max(last, number)
		}
	}
	return prefix + strconv.Itoa(last+1)
}

// AddSnapshot returns its name, which is the next number if none is given. It must be the caller's turn.
func (v VM) AddSnapshot(name string, fill Filler) (string, error) {
	if name == "" {
		name = v.NextSnapshotName("")
	}
	place := filepath.Join(v.snapshots(), name)
	if err := config.CheckSnapshotName(name); err != nil {
		return "", err
	} else if _, err := os.Stat(place); err == nil {
		return "", fmt.Errorf("%s has a snapshot named %s already\nhint: choose another name, or remove it with `quoll snapshot rm %[1]s %s`", v.Name, name)
	}
	folder, err := v.home.scratch()
	if err != nil {
		return "", err
	}
	defer discard(folder)
	err = writeAndCommit(filepath.Join(folder.Name(), "new"), filepath.Join(folder.Name(), diskName), fill)
	if err == nil {
		err = Save(v.home, filepath.Join(folder.Name(), "snapshot.json"), Snapshot{Version: snapshotVersion, Created: time.Now().UTC()})
	}
	if err != nil {
		return "", err
	}
	_ = os.Mkdir(v.snapshots(), 0o700) // If it is still missing, the commit fails.
	return name, cmp.Or(commit(folder, place), syncFolder(v.Folder))
}

// RemoveSnapshot removes even one that cannot be read. It must be the caller's turn.
func (v VM) RemoveSnapshot(name string) error {
	if err := config.CheckSnapshotName(name); err != nil {
		return err
	}
	return v.noSnapshot(name, v.home.throwAway(filepath.Join(v.snapshots(), name)))
}

// ReplaceDisk does so whole or not at all. The claim is of no further use.
func (c *Claim) ReplaceDisk(fill Filler) error { return c.home.Replace(c.DiskPath(), fill) }

// HasDisk reports whether the VM's disk is still the one that was claimed.
func (c *Claim) HasDisk() bool { return stillAt(c.Disk, c.DiskPath()) }
