package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/cli/internal/store/flock"
	"quoll/internal/hint"
)

const (
	// reviewVersion covers a review's two records, and the layout of its layers.
	reviewVersion = 1

	reviewRecordName = "review.json"
	shownRecordName  = "shown.json"

	// tmpLayersName is the directory, in a VM's own, that has the layers of its shares in tmp mode.
	tmpLayersName = "tmp"
)

// A Review holds the changes that a VM has made to its shares in review mode, in a layer for each share.
// It goes by the VM's name, and outlives an ephemeral VM.
type Review struct {
	Version int    `json:"version"`
	VMID    string `json:"vm_id"`

	// Shares are all the shares that the VM has ever started with. A layer is named by its share's index here.
	Shares []config.Share `json:"shares"`

	Name string `json:"-"`
	home *Home
}

func (r Review) dir() string             { return filepath.Join(r.home.reviews(), r.Name) }
func (r Review) path(name string) string { return filepath.Join(r.dir(), name) }

// Layer returns the directory that has the changes to one share.
func (r Review) Layer(share int) string { return r.path(strconv.Itoa(share)) }

// Review finds the review of a VM's name. It fails with os.ErrNotExist if nothing is kept under that name.
func (h *Home) Review(name string) (Review, error) {
	if err := config.CheckVMName(name); err != nil {
		return Review{}, err
	}
	review, err := Load[Review](filepath.Join(h.reviews(), name, reviewRecordName), reviewVersion)
	review.Name = name
	review.home = h
	return review, err
}

// Reviews lists the reviews that can be read.
func (h *Home) Reviews() []Review {
	entries, _ := os.ReadDir(h.reviews()) // Open has made the directory.
	var reviews []Review
	for _, entry := range entries {
		if review, err := h.Review(entry.Name()); err == nil {
			reviews = append(reviews, review)
		}
	}
	return reviews
}

// Touched reports whether the guest has written anything, even if that turns out to be the same as the host's.
func (r Review) Touched() bool {
	for i := range r.Shares {
		if hasEntries(filepath.Join(r.Layer(i), "top")) || hasEntries(filepath.Join(r.Layer(i), "marks")) {
			return true
		}
	}
	return false
}

func hasEntries(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return err == nil
}

// Lock keeps other commands from the review, until the file is closed.
func (r Review) Lock() (*os.File, error) {
	lock, err := flock.Dir(r.dir(), flock.Exclusive, time.Minute)
	if errors.Is(err, flock.ErrLocked) {
		return nil, fmt.Errorf("another command is at work on the changes of %s", r.Name)
	}
	return lock, err
}

// Locked reports whether a command holds the review's lock.
func (r Review) Locked() bool { return flock.IsHeld(r.dir()) }

// JournalPath returns where an apply keeps its journal.
func (r Review) JournalPath() string { return r.path("apply.json") }

// IsApplying reports whether an apply has begun and not finished.
func (r Review) IsApplying() bool {
	_, err := os.Stat(r.JournalPath())
	return !errors.Is(err, os.ErrNotExist)
}

// Remove deletes the review, all at once as far as other commands can tell.
func (r Review) Remove() error { return r.home.remove(r.dir()) }

// Shown records which of a review's changes the user has seen. In its maps, a key is "SHARE/PATH" as a quoted Go
// string, where SHARE is the share's index, and a value is "MODE HASH".
type Shown struct {
	Version int `json:"version"`

	// Paths are the changes that a diff has begun to show.
	Paths map[string]string `json:"paths"`

	// Whole are the changes, to files that the host's tools may run, whose patches have been shown to the end.
	Whole map[string]string `json:"whole,omitempty"`
}

// Shown returns what SetShown stored, if anything. Its maps are not nil.
func (r Review) Shown() (Shown, error) {
	shown, err := Load[Shown](r.path(shownRecordName), reviewVersion)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return shown, err
	}
	if shown.Paths == nil {
		shown.Paths = map[string]string{}
	}
	if shown.Whole == nil {
		shown.Whole = map[string]string{}
	}
	return shown, nil
}

// SetShown replaces the record of what has been shown.
func (r Review) SetShown(shown Shown) error {
	shown.Version = reviewVersion
	return Save(r.home, r.path(shownRecordName), shown)
}

// CheckNoReview refuses a name for a new VM if a review or a clone is still kept under it.
func (h *Home) CheckNoReview(name string) error {
	if _, err := h.Review(name); !errors.Is(err, os.ErrNotExist) || len(h.Clones(name)) > 0 {
		return errChangesKept(name)
	}
	return nil
}

func errChangesKept(name string) error {
	err := fmt.Errorf("changes of an earlier %s await review", name)
	return hint.Wrapf(err, "see `quoll diff %s`, then apply or discard them, or choose another name", name)
}

// LayerPath returns where a share in review or tmp mode has its changes. number is its index in the VM's settings.
func (v VM) LayerPath(number int, share config.Share) string {
	if share.Mode == config.Review {
		review, _ := v.home.Review(v.Name) // If that cannot be read, nothing is at the path that results.
		return review.Layer(slices.Index(review.Shares, share))
	}
	return filepath.Join(v.path(tmpLayersName), strconv.Itoa(number))
}

// DropTmp throws away the changes to shares in tmp mode. The VM must not be running.
func (c *RunLock) DropTmp() error { return atomicfile.RemoveAll(c.path(tmpLayersName)) }

// PrepareLayers gives a VM that is about to start its layers. Those of shares in tmp mode are made anew.
func (c *RunLock) PrepareLayers(record Record) error {
	if err := c.DropTmp(); err != nil {
		return err
	}
	if err := c.extendReview(record); err != nil {
		return err
	}
	for i, share := range record.Settings.Shares {
		if !share.Layered() {
			continue
		}
		if err := os.MkdirAll(c.LayerPath(i, share), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// extendReview adds the record's shares to the VM's review. It removes none, so the changes to a share that the VM no
// longer has can still be applied.
func (c *RunLock) extendReview(record Record) error {
	inReviewMode := func(share config.Share) bool { return share.Mode == config.Review }
	if !slices.ContainsFunc(record.Settings.Shares, inReviewMode) {
		return nil
	}
	review, err := c.home.Review(c.Name)
	switch {
	case errors.Is(err, os.ErrNotExist):
		review.VMID = record.ID
		if err := os.MkdirAll(review.dir(), 0o700); err != nil {
			return err
		}
	case err != nil:
		return err
	case review.VMID != record.ID:
		return errChangesKept(c.Name)
	}
	shares := config.Union(review.Shares, record.Settings.Shares...)
	if len(shares) == len(review.Shares) {
		return nil
	}
	review.Version = reviewVersion
	review.Shares = shares
	return Save(c.home, review.path(reviewRecordName), review)
}
