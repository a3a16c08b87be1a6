package mux

import "sync"

// A window is what a peer may send on one stream before we have consumed any of it. It starts small,
// and grows from a reserve that all of a session's streams share. So a session holds at most
// firstWindow for each stream, and reserveSize besides.
const (
	firstWindow = 8 << 10
	maxWindow   = 256 << 10
	reserveSize = 4 << 20
)

// A reserve counts the bytes by which a session's windows have grown.
type reserve struct {
	mu    sync.Mutex
	taken int
}

// resize returns the window that a stream may have in place of its present one, from least to wanted.
// A stream gets a quarter of what the others have left, so busy ones come to equal shares.
func (r *reserve) resize(present, least, wanted int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.taken -= present - firstWindow
	size := max(firstWindow, least, min(wanted, firstWindow+(reserveSize-r.taken)/4))
	r.taken += size - firstWindow
	return size
}
