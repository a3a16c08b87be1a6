package sharefs

import (
	"runtime"
	"slices"
	"syscall"

	"quoll/guest/internal/fsdclient"
	"quoll/guest/internal/replay"
	"quoll/schemas/files"
)

const (
	// maxPendingReplays bounds the host's changes that wait to be replayed. Further ones wake no watcher.
	maxPendingReplays = 16384

	// Up to smallBatch changes at once, replays may delay the dropping of caches.
	smallBatch = 32
)

// followHost keeps the kernel up with the host's changes, and never returns. Caches come first, and replays when there
// is nothing else to do.
func followHost(queue *fsdclient.NoticeQueue, shares []*share) {
	runtime.LockOSThread() // The thread's id is what marks a replay's requests.
	setOverlapping := func(on bool) {
		for _, s := range shares {
			s.mounted.Load().SetOverlapping(on)
		}
	}
	var replays []*replay.Replay
	for {
		batch := queue.Take()
		switch {
		case len(batch) > 0:
			replays = applyNotices(batch, shares, replays)
		case len(replays) > 0:
			play(replays[0])
			replays = replays[1:]
		default:
			setOverlapping(false)
			queue.Wait()
			setOverlapping(true)
		}
	}
}

// applyNotices drops the caches that the notices outdate, and appends their replays to a list.
func applyNotices(batch []fsdclient.Notice, shares []*share, replays []*replay.Replay) []*replay.Replay {
	if slices.ContainsFunc(batch, func(n fsdclient.Notice) bool { return n.What == files.What_everything }) {
		for _, s := range shares {
			s.root.dropCaches()
		}
	}
	hasTime := len(batch) <= smallBatch
	for _, notice := range batch {
		for _, s := range shares {
			if r := s.applyNotice(notice, hasTime); r != nil && len(replays) < maxPendingReplays {
				replays = append(replays, r)
			}
		}
	}
	return replays
}

// applyNotice drops what the kernel has cached of one change, and returns what is left to replay of it, or nil.
func (s *share) applyNotice(notice fsdclient.Notice, hasTime bool) *replay.Replay {
	dir := s.nodeByHostID(notice.Dir)
	if dir == nil {
		return nil
	}
	if notice.Name == "" {
		dir.invalidate(attributesOnly)
		return nil
	}
	if dir.isPrivateName(notice.Name) {
		return nil
	}
	dir.waitForLookups()
	if notice.What == files.What_removed {
		s.forgetAttributes(dir, notice.Name)
	}
	r := &replay.Replay{Notice: notice, Dir: dir, Stage: &s.replays}
	old := dir.GetChild(notice.Name)
	current := s.nodeByHostID(notice.Node)
	isSameNode := current != nil && old == current.EmbeddedInode()
	switch notice.What {
	case files.What_made, files.What_replaced, files.What_removed:
		if isSameNode && current.IsDir() {
			r.What = files.What_attributes // Whoever is in that directory must not lose it, even for a moment.
		} else {
			if old != nil && !old.IsDir() && hasTime && notice.What != files.What_made {
				r.RemoveCached()
			}
			dir.invalidateEntry(notice.Name)
			dir.RmChild(notice.Name)
		}
		dir.dropListing()
	}
	if current != nil {
		current.invalidateForNotice(everything)
	}
	if old != nil && !isSameNode {
		nodeOf(old).invalidateForNotice(attributesOnly)
	}
	return r
}

// waitForLookups returns once the look-ups in the directory that may bring old news have ended. The kernel waits for
// them before it drops any name there, even one that nothing has.
func (n *node) waitForLookups() { n.invalidateEntry("\x01") }

// dropCaches drops all that the kernel has cached under a directory. It leaves directories their names, which the
// kernel checks again when their attributes are stale. Asking for those has a new fsd watch the directory.
func (n *node) dropCaches() {
	n.waitForLookups()
	n.dropListing()
	for name := range n.share.absent.Take(&n.names) {
		if n.GetChild(name) == nil {
			n.invalidateEntry(name)
		}
	}
	for name, inode := range n.Children() {
		child := nodeOf(inode)
		if child.isPrivate || child.isPhantom {
			continue
		}
		if child.IsDir() && child.existsOnHost() {
			child.dropCaches()
			continue
		}
		n.invalidateEntry(name)
		child.invalidateForNotice(everything)
	}
}

func (n *node) existsOnHost() bool {
	_, errno := n.call(fsdclient.MayRetry, fsdclient.FillGetAttr)
	return errno != syscall.ESTALE
}
