package share

import (
	"slices"
	"time"

	"quoll/fsd/internal/inotify"
	"quoll/fsd/internal/trail"
	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
)

// trailTime bounds how long a descriptor stays open after a change, so that an idle fsd holds none.
const trailTime = 200 * time.Millisecond

// addTrail gives a share a Trail if the guest changes the host's own directories, and those are local.
func addTrail(share *vfs.Share) {
	stat, err := tree.Fstat(share.FD)
	if err == nil && share.Rules.Protect && inotify.SeesEveryChange(share.FD) {
		share.Trail = trail.New(stat.Device())
	}
}

// clearTrailsLater must follow each request. Its caller holds mu.
func (s *Server) clearTrailsLater() {
	hasTrail := func(root *vfs.Node) bool { return !root.Share.Trail.IsEmpty() }
	if s.willClearTrails || !slices.ContainsFunc(s.fs.Roots, hasTrail) {
		return
	}
	s.willClearTrails = true
	time.AfterFunc(trailTime, s.clearTrails)
}

func (s *Server) clearTrails() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.willClearTrails = false
	for _, root := range s.fs.Roots {
		root.Share.Trail.Clear()
	}
}
