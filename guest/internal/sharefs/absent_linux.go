package sharefs

// maxAbsent bounds the names that the kernel may cache for long as absent. Further ones are not cached.
const maxAbsent = 1 << 17

// noteAbsent reports whether the kernel may remember for long that a name is not in the directory. It must then be
// told if changes have been missed, so the name is kept.
func (n *node) noteAbsent(name string) bool {
	s := n.share
	s.mu.Lock()
	defer s.mu.Unlock()
	if !n.watched.Load() || s.absentNames >= maxAbsent {
		return false
	}
	if n.absent == nil {
		n.absent = map[string]bool{}
	}
	if !n.absent[name] {
		n.absent[name] = true
		s.absentNames++
	}
	return true
}

// notePresent must follow the making of a name.
func (n *node) notePresent(name string) {
	n.share.mu.Lock()
	defer n.share.mu.Unlock()
	if n.absent[name] {
		delete(n.absent, name)
		n.share.absentNames--
	}
}

// takeAbsent returns the names that the kernel may have cached as absent, and forgets them.
func (n *node) takeAbsent() map[string]bool {
	n.share.mu.Lock()
	defer n.share.mu.Unlock()
	names := n.absent
	n.absent = nil
	n.share.absentNames -= len(names)
	return names
}
