package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"quoll/cli/internal/config"
)

// reviewVersion covers a review's two records, and the layout of its layers.
const reviewVersion = 1

// A Review is the changes that a VM has made to its shares in review mode. It has the VM's name, and outlives a `quoll run`.
type Review struct {
	Version int    `json:"version"`
	VMID    string `json:"vm_id"`

	// Shares are all that the VM has started with, since a layer goes by its share's number here.
	Shares []config.Share `json:"shares"`

	Name string `json:"-"`
	home *Home
}

// Shown is what the user has been shown. Its keys are "NUMBER/PATH" in Go's quotes, and its values "MODE HASH".
type Shown struct {
	Version int `json:"version"`
	// Paths are the changes that a diff has begun to show.
	Paths map[string]string `json:"paths"`
	// Whole are those of the files that the host's tools may run whose patch has been written to its end.
	Whole map[string]string `json:"whole,omitempty"`
}

func (h *Home) reviews() string { return filepath.Join(h.data, "reviews") }

func (r Review) path(name string) string { return filepath.Join(r.home.reviews(), r.Name, name) }

// Layer returns the folder that has the changes to one share.
func (r Review) Layer(share int) string { return r.path(fmt.Sprint(share)) }

// Review fails with os.ErrNotExist if nothing is kept under that name.
func (h *Home) Review(name string) (Review, error) {
	if err := config.CheckVMName(name); err != nil {
		return Review{}, err
	}
	r, err := Load[Review](Review{Name: name, home: h}.path("review.json"), reviewVersion)
	r.Name, r.home = name, h
	return r, err
}

// Reviews lists those that can be read.
func (h *Home) Reviews() (all []Review) {
	entries, _ := os.ReadDir(h.reviews()) // Open has made it.
	for _, entry := range entries {
		if review, err := h.Review(entry.Name()); err == nil {
			all = append(all, review)
		}
	}
	return all
}

// Touched reports whether the guest has written anything, which may yet be the same as the host's.
func (r Review) Touched() bool {
	for i := range r.Shares {
		for _, part := range []string{"top", "marks"} {
			if folder, err := os.Open(filepath.Join(r.Layer(i), part)); err == nil {
				names, _ := folder.Readdirnames(1) // Then it has none.
				_ = folder.Close()
				if len(names) > 0 {
					return true
				}
			}
		}
	}
	return false
}

// CheckNoReview refuses a name under which changes are still kept.
func (h *Home) CheckNoReview(name string) error {
	if _, err := h.Review(name); !errors.Is(err, os.ErrNotExist) || len(h.Clones(name)) > 0 {
		return errChangesKept(name)
	}
	return nil
}

func errChangesKept(name string) error {
	return fmt.Errorf("changes of an earlier %s await review\nhint: see `quoll diff %[1]s`, then apply or discard them, or choose another name", name)
}

// LayerPath returns where a share in review or tmp mode has its changes.
func (v VM) LayerPath(number int, share config.Share) string {
	if share.Mode == config.Review {
		r, _ := v.home.Review(v.Name) // Then it has no layer to find.
		return r.Layer(slices.Index(r.Shares, share))
	}
	return filepath.Join(v.Folder, "tmp", fmt.Sprint(number))
}

// DropTmp throws away the changes to shares in tmp mode. The VM must not be running.
func (c *Claim) DropTmp() error { return removeAll(filepath.Join(c.Folder, "tmp")) }

// PrepareLayers makes what a VM that is about to start lacks.
func (c *Claim) PrepareLayers(record Record) error {
	if err := errors.Join(c.DropTmp(), c.extendReview(record)); err != nil {
		return err
	}
	var errs []error
	for i, share := range record.Settings.Shares {
		if share.Layered() {
			errs = append(errs, os.MkdirAll(c.LayerPath(i, share), 0o700))
		}
	}
	return errors.Join(errs...)
}

// extendReview only adds, so the changes to a share that the VM no longer has can still be applied.
func (c *Claim) extendReview(record Record) error {
	if !slices.ContainsFunc(record.Settings.Shares, func(s config.Share) bool { return s.Mode == config.Review }) {
		return nil
	}
	r, err := c.home.Review(c.Name)
	if errors.Is(err, os.ErrNotExist) {
		r.Version, r.VMID, err = reviewVersion, record.ID, os.MkdirAll(r.path(""), 0o700)
	} else if err == nil && r.VMID != record.ID {
		err = errChangesKept(c.Name)
	}
	known := len(r.Shares)
	if r.Shares = config.Union(r.Shares, record.Settings.Shares...); err != nil || len(r.Shares) == known {
		return err
	}
	return Save(c.home, r.path("review.json"), r)
}

// AwaitTurn keeps other commands from the review, until the file is closed.
func (r Review) AwaitTurn() (*os.File, error) {
	turn, err := lock(r.path(""), os.O_RDONLY, syscall.LOCK_EX, time.Minute)
	if errors.Is(err, errLocked) {
		err = fmt.Errorf("another command is at work on the changes of %s", r.Name)
	}
	return turn, err
}

// Busy reports whether a command holds that lock.
func (r Review) Busy() bool { return locked(r.path("")) }

// Shown returns what SetShown stored.
func (r Review) Shown() (Shown, error) {
	shown, err := Load[Shown](r.path("shown.json"), reviewVersion)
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
	return Save(r.home, r.path("shown.json"), shown)
}

// JournalPath is where an apply keeps its journal.
func (r Review) JournalPath() string { return r.path("apply.json") }

// IsApplying reports whether there is such a journal.
func (r Review) IsApplying() bool {
	_, err := os.Stat(r.JournalPath())
	return !errors.Is(err, os.ErrNotExist)
}

// Remove deletes the review, all at once as far as other commands can tell.
func (r Review) Remove() error { return r.home.throwAway(r.path("")) }

// removeAll also removes what a guest has made unwritable. It follows no link.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error { // What is left says what went wrong.
		if entry != nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
