package clone

import (
	"context"

	"quoll/cli/internal/clone/internal/apply"
	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/filefilter"
	"quoll/cli/internal/clone/internal/guest"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
)

// This file has what callers need of the packages under internal, which document each name in full.

type (
	// Status is the part of a clone's record that commands show.
	Status = checkpoint.Status
	// Entry describes one checkpoint.
	Entry = checkpoint.Entry
	// View is one checkpoint's work, as the user is shown it and as it would be applied.
	View = apply.View
	// File is the change to one file in a View.
	File = apply.File
	// Selection is the paths to which a View is narrowed. A nil one is the whole of the work, with its commits.
	Selection = apply.Selection
	// Patches says how much of each file's contents a View has.
	Patches = apply.Patches
	// Outcome is what an apply has done.
	Outcome = apply.Outcome
	// Exceptions are the files that need care when an agent's directory is shared in another mode than clone.
	Exceptions = filefilter.Exceptions
)

// These are the values of Patches, from the least to the most.
const (
	NoPatches    = apply.NoPatches
	TextPatches  = apply.TextPatches
	ExactPatches = apply.ExactPatches
)

var (
	// ErrNoRepository means that a directory is in no repository that could be cloned.
	ErrNoRepository = hostrepo.ErrNoRepository
	// ErrNoGit means that the guest's image has no git.
	ErrNoGit = guest.ErrNoGit
)

// StatusOf reads a clone's status without its lock. It fails with fs.ErrNotExist if there is no such clone.
func StatusOf(place store.Clone) (Status, error) { return checkpoint.ReadStatus(place) }

// IsApplying reports whether an apply of a clone is under way, or was interrupted.
func IsApplying(place store.Clone) bool { return apply.InProgress(place) }

// Find returns the top of the repository that dir is in. A repository that holds the home directory does not count.
func Find(dir string) (string, error) { return hostrepo.Find(dir) }

// Check returns the reason why dir cannot be cloned, or nil if it can.
func Check(ctx context.Context, dir string) error { return hostrepo.Check(ctx, dir) }

// Ignores reports whether the repository at top ignores a directory in it, which a clone would then lack.
func Ignores(ctx context.Context, top, dir string) bool { return hostrepo.Ignores(ctx, top, dir) }

// FindWorkingTree finds the working tree of one of the user's git directories, and its HEAD relative to gitDir.
func FindWorkingTree(ctx context.Context, gitDir string, candidates []string) (top, head string, found bool) {
	return hostrepo.FindWorkingTree(ctx, gitDir, candidates)
}

// FindExceptions searches a share, which need not be in a repository.
func FindExceptions(ctx context.Context, share config.Share, settings config.Spec) (Exceptions, error) {
	return filefilter.FindExceptions(ctx, share, settings)
}

// MayHoldKey reports whether a path is one of those that commonly hold keys.
func MayHoldKey(path string) bool {
	filter, err := filefilter.New(nil, nil)
	return err != nil || filter.Withholds(path)
}
