package coding

import (
	"net/http"
	"strings"

	"golang.org/x/sync/semaphore"
)

// poolSize holds the largest window, or four of the usual.
const poolSize = maxWindow + knownLag + backlogSlack

// A Pool is the memory that a VM's decoders share. A body that needs more than is left waits.
type Pool struct{ free *semaphore.Weighted }

// NewPool returns a pool with all of its memory free.
func NewPool() *Pool { return &Pool{semaphore.NewWeighted(poolSize)} }

// Offer leaves in a request's Accept-Encoding only the codings that can be checked, and changes nothing if all can.
// Brotli and zstd stay only if there is memory for them, which is then kept until release is called.
func (p *Pool) Offer(header http.Header) (release func()) {
	var kept []string
	offered, reserved := 0, false
	for _, value := range header.Values("Accept-Encoding") {
		for item := range strings.SplitSeq(value, ",") {
			offered++
			name, _, _ := strings.Cut(item, ";")
			coding, err := Named([]string{name})
			if err != nil && strings.TrimSpace(name) != "*" {
				continue
			}
			if coding != nil && coding.window != nil {
				reserved = reserved || p.free.TryAcquire(usualWindow)
				if !reserved {
					continue
				}
			}
			kept = append(kept, strings.TrimSpace(item))
		}
	}
	if len(kept) == 0 && offered > 0 {
		header.Set("Accept-Encoding", "identity")
	} else if len(kept) < offered {
		header.Set("Accept-Encoding", strings.Join(kept, ", "))
	}
	return func() {
		if reserved {
			p.free.Release(usualWindow)
		}
	}
}
