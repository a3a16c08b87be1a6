package share

import (
	"hash/maphash"
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
)

// A write through a mapping raises no event, and may leave even the file's times as they were. So fsd keeps a checksum
// of each read that it has answered. When the guest opens or locks the file, it reads those bytes again and compares.

const (
	// maxChecksums bounds what a guest can make us remember, at up to 250 bytes each. Past it, and past the
	// bytes that are worth reading again at an open or a lock, the guest is told to drop its cache instead.
	maxChecksums      = 1 << 18
	maxVerifiedAtOpen = 512 << 20
	maxVerifiedAtLock = 1 << 20

	// settleTime is longer than Linux leaves a page dirty. The next write through a mapping then changes the file's times.
	settleTime = time.Minute
)

// A stamp is the attributes that change with a file's contents.
type stamp struct{ size, modified, changed int64 }

func stampOf(stat *tree.Stat) stamp { return stamp{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()} }

type extent struct {
	offset int64
	length int
}

// A guestCache is what the guest may have cached of one file.
type guestCache struct {
	told      stamp // from the attributes that it last got
	checksums map[extent]uint64
	bytes     int
	unknown   bool // it may have bytes that the checksums do not cover

	// settled is set for a file such as git's packs, which is read-only and was found unchanged long after its last change.
	// While it has this stamp, it is not read again.
	settled stamp
}

var checksumSeed = maphash.MakeSeed()

// noteServed follows each read.
func (s *Server) noteServed(n *node, offset int64, data []byte) {
	c := &n.cache
	if c.unknown || len(data) == 0 {
		return
	}
	place, sum := extent{offset, len(data)}, maphash.Bytes(checksumSeed, data)
	old, known := c.checksums[place]
	switch {
	case known && old == sum:
	case known || s.checksumCount >= s.maxChecksums:
		s.forgetServed(n)
	default:
		if c.checksums == nil {
			c.checksums = map[extent]uint64{}
		}
		c.checksums[place] = sum
		c.bytes += len(data)
		s.checksumCount++
	}
}

// forgetServed makes the next revalidation fail.
func (s *Server) forgetServed(n *node) {
	s.checksumCount -= len(n.cache.checksums)
	n.cache = guestCache{told: n.cache.told, unknown: true}
}

// revalidate reports whether the guest must drop its cache of the file, and takes it that it will.
func (s *Server) revalidate(h *handle, maxBytes int) (stale bool) {
	n := h.node
	stat, err := tree.Fstat(h.fd)
	if err == nil && stampOf(stat) == n.cache.told && (h.writeOnly || s.verify(h, stat, maxBytes)) {
		return false
	}
	s.forgetServed(n)
	n.cache.unknown = false
	return true
}

func (s *Server) verify(h *handle, stat *tree.Stat, maxBytes int) bool {
	c := &h.node.cache
	if c.settled == stampOf(stat) {
		return true
	} else if c.unknown || c.bytes > maxBytes {
		return false
	}
	for place, sum := range c.checksums {
		size, err := unix.Pread(h.fd, s.buffer[:place.length], place.offset)
		if err != nil || maphash.Bytes(checksumSeed, s.buffer[:size]) != sum {
			return false
		}
	}
	if stat.FullMode()&0o222 == 0 && time.Since(time.Unix(stat.Ctim.Unix())) > settleTime {
		c.settled = stampOf(stat)
	}
	return true
}
