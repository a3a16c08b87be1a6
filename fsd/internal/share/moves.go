package share

import (
	"slices"
	"time"
)

// A thread in the guest may open a file by a path that its kernel has cached, while the notice that the host has moved
// that file is still on its way. The request names only the node, so fsd cannot tell by which path it came. It answers
// ESTALE unless that very thread has just looked the node up. The kernel then walks the path afresh and tries once more.

const (
	// moveTimeout is far longer than a guest takes to drop the old path.
	moveTimeout = time.Minute

	// maxInformed bounds the threads that are remembered for one move. The oldest is forgotten first.
	maxInformed = 256
)

// A move is the host's, of a node that the guest knows.
type move struct {
	at time.Time

	// informed are the guest's threads whose next open is known to come by the new path.
	informed []uint32
}

func (n *node) noteMoved() { n.move = &move{at: time.Now()} }

// inform notes that a thread has found the node where it is now.
func (n *node) inform(thread uint32) {
	if n.move == nil || slices.Contains(n.move.informed, thread) {
		return
	}
	if len(n.move.informed) == maxInformed {
		n.move.informed = n.move.informed[1:]
	}
	n.move.informed = append(n.move.informed, thread)
}

// recentlyMoved returns those of the node and the folders above it that the host has lately moved.
func (n *node) recentlyMoved() (moved []*node) {
	for ; n != nil; n = n.parent {
		if n.move != nil && time.Since(n.move.at) > moveTimeout {
			n.move = nil
		}
		if n.move != nil {
			moved = append(moved, n)
		}
	}
	return moved
}

// admitOpen reports whether a thread's open cannot have come by an old path. If not, that thread's next try is admitted.
func (n *node) admitOpen(thread uint32) bool {
	moved := n.recentlyMoved()
	uninformed := slices.ContainsFunc(moved, func(m *node) bool { return !slices.Contains(m.move.informed, thread) })
	for _, m := range moved {
		if uninformed {
			m.inform(thread) // The next try may start below a moved folder, and so not look that up.
		} else {
			m.move.informed = slices.DeleteFunc(m.move.informed, func(t uint32) bool { return t == thread })
		}
	}
	return !uninformed
}
