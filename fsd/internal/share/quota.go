package share

import (
	"time"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/internal/diskspace"
)

const (
	// entryCost is the least that a name counts for, so that empty files cannot use up the host's inodes.
	entryCost = 4096

	// After the layers have been measured, they are not again for this many times as long as that took.
	measurePause = 10
)

// A quota bounds what all of a VM's layers hold together. Each write is counted as if it were new data, and
// only when that count reaches the limit are the layers measured.
type quota struct {
	limit, used int64
	measured    bool
	nextMeasure time.Time
}

// LimitLayers sets the quota. It comes before Serve.
func (s *Server) LimitLayers(bytes int64) { s.quota.limit = bytes }

// charge fails with ENOSPC unless a share's layer may grow by that much, within the quota and above the host's reserve.
func (s *Server) charge(root *Root, bytes int64) error {
	if root.Layer == nil {
		return nil
	}
	available, err := diskspace.Available(root.Layer.Upper)
	if err != nil {
		return err
	} else if available < bytes {
		return unix.ENOSPC
	}
	q := &s.quota
	if !q.measured || q.used+bytes > q.limit {
		s.measureLayers()
	}
	if q.used+bytes > q.limit {
		return unix.ENOSPC
	}
	q.used += bytes
	return nil
}

// measureLayers never lowers the count unless it has seen all. The guest can make a folder unreadable.
func (s *Server) measureLayers() {
	start := time.Now()
	if start.Before(s.quota.nextMeasure) {
		return
	}
	used, whole := int64(0), true
	for _, n := range s.roots {
		if n.root.Layer != nil {
			size, err := measure(n.root.Layer.Dir, 0)
			used, whole = used+size, whole && err == nil
		}
	}
	unlinked := map[*node]bool{}
	for _, h := range s.handles {
		if stat, err := tree.Fstat(h.fd); err == nil && stat.Nlink == 0 && h.node.root.Layer != nil && !unlinked[h.node] {
			unlinked[h.node] = true
			used += stat.Blocks * 512
		}
	}
	if !whole {
		used = max(used, s.quota.used)
	}
	s.quota.used, s.quota.measured = used, true
	s.quota.nextMeasure = time.Now().Add(measurePause * time.Since(start))
}

// measure returns what it could count, and an error if that is not all.
func measure(folder, depth int) (size int64, missed error) {
	if depth > tree.MaxDepth {
		return 0, unix.ENAMETOOLONG
	}
	err := tree.Each(folder, func(e tree.Entry) error {
		stat, err := e.Stat()
		if tree.IsMissing(err) {
			return nil
		} else if err != nil {
			return err
		}
		if stat.Kind() != tree.Dir {
			size += max(stat.Blocks*512/max(int64(stat.Nlink), 1), entryCost)
			return nil
		}
		var inner int64
		fd, err := e.OpenDir()
		if err == nil {
			inner, err = measure(fd, depth+1)
			tree.Close(fd)
		}
		size += max(stat.Blocks*512, entryCost) + inner
		if err != nil {
			missed = err
		}
		return nil
	})
	if err != nil {
		return size, err
	}
	return size, missed
}

// statSpace describes the space in a share. With a layer, that is the quota's.
func (s *Server) statSpace(root *Root, stat *unix.Statfs_t) error {
	if root.Layer == nil {
		return unix.Fstatfs(root.FD, stat)
	}
	if err := unix.Fstatfs(root.Layer.Upper, stat); err != nil {
		return err
	}
	available, err := diskspace.Available(root.Layer.Upper)
	s.measureLayers()
	blockSize := max(uint64(stat.Bsize), 1)
	stat.Blocks = uint64(s.quota.limit) / blockSize
	stat.Bavail = uint64(max(0, min(available, s.quota.limit-s.quota.used))) / blockSize
	return err
}
