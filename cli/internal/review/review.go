// Package review lists, applies and discards the changes of shares in review mode, and the held ones of live shares.
//
// Each such share has a layer, which holds what the guest wrote. A jailed one-shot fsd, here called the job, reads
// the layers, merges the changes and stages the new files. What the job says of them may be a guest's words.
package review

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/protect"
	"quoll/cli/internal/store"
	"quoll/schemas/fsdjob"
)

// Review is a VM's layers, open for one command. No other command can use them until it is closed.
type Review struct {
	store.Review
	home   *store.Home
	worker boot.Worker
	lock   *os.File

	// inUse has the index of each share that is in review mode, or had held files when the review was opened.
	inUse []int

	// selected has the index of each selected share, with the selected paths in it, or nil for all of it.
	selected map[int][]string

	// Repositories are those that the last List found changes in.
	Repositories []*Repository
}

// Change is the change to one path of one share.
type Change struct {
	fsdjob.Change
	// Share is an index into the review's Shares.
	Share int

	// Name is the path as it is shown. If several shares are in review, it starts with the share's path in the guest.
	Name string
	// OldName is set for a file that a clone has renamed.
	OldName string
}

// Open locks a review, recovers any apply that was interrupted, and selects every change.
func Open(home *store.Home, worker boot.Worker, stored store.Review) (*Review, error) {
	lock, err := stored.Lock()
	if err != nil {
		return nil, err
	}
	r := &Review{Review: stored, home: home, worker: worker, lock: lock, inUse: stored.SharesInUse()}
	r.SelectAll()
	if err := r.recoverApply(); err != nil {
		r.Close()
		return nil, fmt.Errorf("an apply of %s was cut off: %w", r.Name, err)
	}
	return r, nil
}

// Close releases the review's lock.
func (r *Review) Close() {
	_ = r.lock.Close() // Nothing was written to it.
}

// maxPatchBytes bounds the patches of one listing together. Those past it are not shown.
const maxPatchBytes = 512 << 20

// List returns the selected changes, but for those in the user's git directories, which it puts in Repositories.
func (r *Review) List(ctx context.Context, patches bool) ([]Change, error) {
	r.Repositories = nil
	var changes []Change
	room := maxPatchBytes
	for _, share := range r.inUse {
		under, isSelected := r.selected[share]
		if !isSelected {
			continue
		}
		host := r.Shares[share].Host
		protect := protect.Globs(host, hosttool.Projects{host})
		listing := fsdjob.Listing{Under: under, Patches: patches, Protect: protect}
		var found []Change
		err := r.call(ctx, jobCall{
			share:   share,
			request: fsdjob.Request{Which: fsdjob.RequestMsg_Which_list, List: &listing},
			onChange: func(c Change) error {
				// The job has seen to this, but the files are moved outside any jail.
				if !isCleanRelative(c.Path) {
					return fmt.Errorf("the listing has a file named %q", c.Path)
				}
				if r.Shares[share].Live() {
					// All that is held is protected, and the host has the commits already.
					c.RunByHost, c.GitDir = true, ""
				}
				room -= len(c.Patch) + len(c.Removal)
				if room < 0 {
					c.dropPatches()
				}
				found = append(found, c)
				return nil
			},
		})
		if err != nil {
			return nil, err
		}
		files, err := r.separateRepositories(ctx, share, found)
		if err != nil {
			return nil, err
		}
		changes = append(changes, files...)
	}
	return changes, nil
}

// dropPatches frees the change's patches, and marks their contents as not shown.
func (c *Change) dropPatches() {
	c.Unshown = c.Unshown || c.Patch != ""
	c.RemovalUnshown = c.RemovalUnshown || c.Removal != ""
	c.Patch = ""
	c.Removal = ""
}

// isCleanRelative reports whether a path is made of plain names alone, with no "." or "..".
func isCleanRelative(name string) bool {
	return name != "." && path.Clean(name) == name && filepath.IsLocal(name)
}

// Discard drops changes from their layers, and returns those that it could not drop.
func (r *Review) Discard(ctx context.Context, changes []Change) (failed []Change, err error) {
	// What is in a directory must go before the directory.
	changes = slices.Clone(changes)
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(b.Path, a.Path) })
	return r.resolve(ctx, changes, func(selection *fsdjob.Selection) fsdjob.Request {
		return fsdjob.Request{Which: fsdjob.RequestMsg_Which_discard, Discard: selection}
	})
}

// resolve has the job take changes out of their layers, as applied or as discarded. It returns those that stay.
func (r *Review) resolve(
	ctx context.Context, changes []Change, newRequest func(*fsdjob.Selection) fsdjob.Request,
) (failed []Change, err error) {
	stays := map[string]bool{}
	for _, share := range r.inUse {
		own := inShare(changes, share)
		if len(own) == 0 {
			continue
		}
		err := r.call(ctx, jobCall{
			share:   share,
			request: newRequest(selectionOf(own)),
			changes: own,
			onChange: func(c Change) error {
				failed = append(failed, c)
				stays[c.key()] = true
				return nil
			},
		})
		if err != nil {
			return nil, err
		}
	}
	resolved := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return stays[c.key()] })
	return failed, r.forgetShown(resolved)
}

// inShare returns the changes to one share.
func inShare(changes []Change, share int) []Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.Share != share })
}
