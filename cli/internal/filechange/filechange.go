// Package filechange lists the files that a guest has changed, for the journal and for a report. The guest chooses
// their names and their number.
package filechange

import (
	"fmt"
	"path"
	"syscall"

	"quoll/internal/audit"
	"quoll/schemas/fsdjob"
)

// maxJournalled bounds the lines of one checkpoint. The checkpoint itself has the rest.
const maxJournalled = 100

// What has become of a file.
const (
	Added    = "added"
	Modified = "modified"
	Deleted  = "deleted"
)

// A File is one that has changed.
type File struct {
	// Share is the host's folder, and Path starts there.
	Share  string `json:"share"`
	Path   string `json:"path"`
	Change string `json:"change"`
}

// Kind names a change by whether there was a file before it, and after it.
func Kind(existed, exists bool) string {
	switch {
	case !existed:
		return Added
	case !exists:
		return Deleted
	}
	return Modified
}

// IsFile is false for a folder, and for the state of a path at which there is nothing.
func IsFile(state fsdjob.State) bool {
	return state.Mode != 0 && state.Mode&syscall.S_IFMT != syscall.S_IFDIR
}

// Events returns the journal's lines for the files of a share's checkpoint. when says which, as in "in checkpoint 3".
// listErr, if set, is why the list is not whole.
func Events(share string, files []File, when string, listErr error) (events []audit.Event) {
	add := func(target, reason string) {
		events = append(events, audit.Event{Kind: audit.EventFile, Target: target, Reason: reason})
	}
	for _, file := range files[:min(len(files), maxJournalled)] {
		add(path.Join(share, file.Path), file.Change+" "+when)
	}
	if len(files) > maxJournalled {
		add(share, fmt.Sprintf("%d more files changed %s", len(files)-maxJournalled, when))
	}
	if listErr != nil {
		add(share, fmt.Sprintf("the files that changed %s cannot all be listed: %v", when, listErr))
	}
	return events
}
