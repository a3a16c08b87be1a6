package vfs

import (
	"slices"
	"time"
)

// A thread in the guest may open a file by a path that its kernel has cached, while the notice that the host has moved
// that file is still on its way. The request names only the node, so fsd cannot tell by which path it came. It answers
// ESTALE unless that very thread has just looked the node up. The kernel then walks the path afresh and tries again.

const (
	// moveTimeout is far longer than a guest takes to drop the old path.
	moveTimeout = time.Minute

	// maxInformed bounds the threads that are remembered for one move. The oldest is forgotten first.
	maxInformed = 256
)

// A hostMove records that the host has moved a file that the guest knows.
type hostMove struct {
	at time.Time

	// informed are the guest's threads whose next open is known to come by the new path.
	informed []uint32
}

// NoteMoved records that the host has just moved the file.
func (n *Node) NoteMoved() { n.move = &hostMove{at: time.Now()} }

// NoteFoundBy records that one of the guest's threads has found the file where it is now.
func (n *Node) NoteFoundBy(thread uint32) {
	if n.move == nil || slices.Contains(n.move.informed, thread) {
		return
	}
	if len(n.move.informed) == maxInformed {
		n.move.informed = n.move.informed[1:]
	}
	n.move.informed = append(n.move.informed, thread)
}

// recentlyMoved returns those of the node and the directories above it that the host has lately moved.
func (n *Node) recentlyMoved() []*Node {
	var moved []*Node
	for ; n != nil; n = n.Parent {
		if n.move != nil && time.Since(n.move.at) > moveTimeout {
			n.move = nil
		}
		if n.move != nil {
			moved = append(moved, n)
		}
	}
	return moved
}

// AdmitOpen reports whether a thread's open cannot have come by an old path. If it can have, that thread's next try is
// admitted.
func (n *Node) AdmitOpen(thread uint32) bool {
	moved := n.recentlyMoved()
	isUninformed := func(m *Node) bool { return !slices.Contains(m.move.informed, thread) }
	if slices.ContainsFunc(moved, isUninformed) {
		for _, m := range moved {
			m.NoteFoundBy(thread) // The next try may start below a moved directory, and so not look that up.
		}
		return false
	}
	for _, m := range moved {
		m.move.informed = slices.DeleteFunc(m.move.informed, func(t uint32) bool { return t == thread })
	}
	return true
}
