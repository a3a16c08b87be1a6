package share

import (
	"slices"
	"time"

	"quoll/fsd/internal/vfs"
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

// hostMoves has the last move of each node that has had one lately.
type hostMoves map[*vfs.Node]*hostMove

func (m hostMoves) add(n *vfs.Node) { m[n] = &hostMove{at: time.Now()} }

// noteFound records that one of the guest's threads has found a file where it is now.
func (m hostMoves) noteFound(n *vfs.Node, thread uint32) {
	if move := m[n]; move != nil {
		move.inform(thread)
	}
}

func (move *hostMove) inform(thread uint32) {
	if slices.Contains(move.informed, thread) {
		return
	}
	if len(move.informed) == maxInformed {
		move.informed = move.informed[1:]
	}
	move.informed = append(move.informed, thread)
}

// affecting returns the recent moves of a node and of the directories above it.
func (m hostMoves) affecting(n *vfs.Node) []*hostMove {
	var recent []*hostMove
	for ; n != nil; n = n.Parent {
		move := m[n]
		if move == nil {
			continue
		}
		if time.Since(move.at) > moveTimeout {
			delete(m, n)
		} else {
			recent = append(recent, move)
		}
	}
	return recent
}

// admitOpen reports whether a thread's open cannot have come by an old path. If it can have, that thread's next try is
// admitted.
func (m hostMoves) admitOpen(n *vfs.Node, thread uint32) bool {
	moves := m.affecting(n)
	isUninformed := func(move *hostMove) bool { return !slices.Contains(move.informed, thread) }
	if slices.ContainsFunc(moves, isUninformed) {
		for _, move := range moves {
			move.inform(thread) // The next try may start below a moved directory, and so not look that up.
		}
		return false
	}
	for _, move := range moves {
		move.informed = slices.DeleteFunc(move.informed, func(t uint32) bool { return t == thread })
	}
	return true
}
