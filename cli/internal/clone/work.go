package clone

import (
	"fmt"
	"os"
	"path/filepath"

	"quoll/cli/internal/clone/internal/apply"
	"quoll/cli/internal/clone/internal/hoststate"
	"quoll/cli/internal/clone/internal/publish"
	"quoll/cli/internal/filetxn"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
)

// This file has the operations that bring a clone's work home: as a branch, as a diff, and by applying it.

// Publish brings the branch quoll/NAME and the VM's other refs up to the latest checkpoint.
func (c *Clone) Publish() error { return publish.Latest(c.checkpoints) }

// Keep publishes the work, and records that the user has chosen to leave it on its branch.
func (c *Clone) Keep() error {
	if err := c.Publish(); err != nil {
		return err
	}
	published := &c.checkpoints.Record.Published
	if len(published.LeftOut) > 0 {
		const lacks = "the branch lacks its changes to %s, which rest on your uncommitted ones, so its work still waits"
		return hint.Wrapf(fmt.Errorf(lacks, report.Names(published.LeftOut)), "run `quoll apply %s`", c.Name)
	}
	published.Kept = true
	return c.checkpoints.Save()
}

// View describes the checkpoint with a number, or with 0 the latest. prefix starts each path in its patches.
// It works even if the user's repository has gone.
func (c *Clone) View(number int, only Selection, patches Patches, prefix string) (*View, error) {
	var host *hoststate.Snapshot
	if _, err := os.Stat(filepath.Join(c.Share().Host, ".git")); err == nil {
		host, err = c.hostSnapshotForMerge()
		if err != nil {
			return nil, err
		}
	}
	request := apply.Request{Number: number, Only: only, Patches: patches, Prefix: prefix}
	return apply.NewView(c.checkpoints, host, request)
}

// MarkDiffStarted records that a diff has begun. If it gets no further, it counts as having shown nothing.
func (c *Clone) MarkDiffStarted() error { return apply.MarkDiffStarted(c.checkpoints) }

// MarkDiffed records which work the user is about to be shown, however much of it they then read.
func (c *Clone) MarkDiffed(v *View) error { return apply.MarkDiffed(c.checkpoints, v) }

// MarkReviewed records that all of a view's patches have been written, so that its protected files can be applied.
func (c *Clone) MarkReviewed(v *View) error { return apply.MarkReviewed(c.checkpoints, v) }

// CheckUnchanged refuses work that is not what `quoll diff` last showed, if that has run.
func (c *Clone) CheckUnchanged(v *View) error { return apply.CheckUnchanged(c.checkpoints, v) }

// CheckApplicable refuses a view that has conflicts, or protected files that were neither shown in full nor named.
func (c *Clone) CheckApplicable(v *View) error { return apply.CheckApplicable(c.checkpoints, v) }

// Stage prepares the changes that a view shows, for filetxn.Commit. It returns no part if nothing is to change.
// The view must be applicable. Making it, committing the parts and marking it as applied must all be in this operation.
func (c *Clone) Stage(decision store.Decision, v *View) ([]filetxn.Part, Outcome, error) {
	return apply.Stage(c.checkpoints, decision, v)
}

// MarkApplied records that what a view shows has been applied. It must follow the commit of Stage's parts.
func (c *Clone) MarkApplied(v *View) error { return apply.MarkApplied(c.checkpoints, v) }
