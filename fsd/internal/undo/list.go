package undo

import (
	"maps"
	"slices"

	"quoll/fsd/internal/history"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/fsdjob"
)

// listingSize is how many bytes of paths a message has before it is sent.
const listingSize = 256 << 10

// List sends the files that the guest has changed since a checkpoint. The end of every command waits for that, so it
// goes by the history, and looks in the share only at a file that may have been written again as it was.
func List(share vfs.Share, historyDir, since int, send func(fsdjob.ChangedFiles) error) error {
	fs, err := vfs.New([]vfs.Share{share}, func(*vfs.Node) {})
	if err != nil {
		return err
	}
	past, err := history.Read(historyDir, since)
	if err != nil {
		return err
	}
	defer past.Close()

	var listing fsdjob.ChangedFiles
	size := 0
	for _, s := range newPlanner(fs, past).guestChanges() {
		switch existed, exists := isFile(s.want.Was()), isFile(s.now); {
		case existed && exists:
			listing.Modified = append(listing.Modified, s.path)
		case exists:
			listing.Added = append(listing.Added, s.path)
		case existed:
			listing.Deleted = append(listing.Deleted, s.path)
		}
		size += len(s.path)
		if size >= listingSize {
			if err := send(listing); err != nil {
				return err
			}
			listing, size = fsdjob.ChangedFiles{}, 0
		}
	}
	return send(listing)
}

func isFile(stamp history.Stamp) bool { return stamp.Mode != 0 && stamp.Kind() != tree.Dir }

// guestChanges returns a step from how the guest left each path to how it found it, unless those are the same.
func (p *planner) guestChanges() []step {
	var steps []step
	for _, name := range slices.Sorted(maps.Keys(p.past.Paths)) {
		changes := p.past.Paths[name]
		s := step{path: name, want: changes[0].Before.Earliest(), now: changes[len(changes)-1].After.Latest()}
		p.places[s.now] = name
		steps = append(steps, s)
	}
	return slices.DeleteFunc(steps, p.isAsWanted)
}
