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
	"quoll/cli/internal/store/flock"
	"quoll/internal/hint"
)

const (
	// reviewVersion covers a review's two records, and the layout of its layers.
	reviewVersion = 1

	reviewRecordName = "review.json"
	shownRecordName  = "shown.json"
)

// A Review has a layer for each of a VM's shares in review mode, with all its changes, and for each live share, with
// the changes that are held. It goes by the VM's name, and outlives an ephemeral VM.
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
		if r.isTouched(i) {
			return true
		}
	}
	return false
}

func (r Review) isTouched(share int) bool {
	return hasEntries(filepath.Join(r.Layer(share), "top")) || hasEntries(filepath.Join(r.Layer(share), "marks"))
}

// OnlyHolds reports whether no share is in review mode, so that the review has nothing but held files.
func (r Review) OnlyHolds() bool {
	return !slices.ContainsFunc(r.Shares, func(share config.Share) bool { return share.Mode == config.Review })
}

// IsUnused reports whether the review is only there in case a file is held, and none is.
func (r Review) IsUnused() bool { return r.OnlyHolds() && !r.Touched() && !r.IsApplying() }

// SharesInUse returns the indexes of the shares that are in review mode, or that have held files.
func (r Review) SharesInUse() []int {
	var indexes []int
	for i, share := range r.Shares {
		if share.Mode == config.Review || r.isTouched(i) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// ReviewInUse is Review, but fails with os.ErrNotExist for one that is unused too.
func (h *Home) ReviewInUse(name string) (Review, error) {
	review, err := h.Review(name)
	if err == nil && review.IsUnused() {
		return review, os.ErrNotExist
	}
	return review, err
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

// CheckNoReview refuses a name for a new VM if a review or a clone is still kept under it. Held files pass to that VM.
func (h *Home) CheckNoReview(name string) error {
	review, err := h.Review(name)
	isFree := errors.Is(err, os.ErrNotExist) || err == nil && review.OnlyHolds()
	if !isFree || len(h.Clones(name)) > 0 {
		return errChangesKept(name)
	}
	return nil
}

func errChangesKept(name string) error {
	err := fmt.Errorf("changes of an earlier %s await review", name)
	return hint.Wrapf(err, "see `quoll diff %s`, then apply or discard them, or choose another name", name)
}
