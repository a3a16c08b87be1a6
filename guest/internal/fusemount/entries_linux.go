package fusemount

import (
	"cmp"
	"hash/maphash"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// SortByOffset gives each entry a hash of its name for an offset, and puts them in that order.
func SortByOffset(entries []fuse.DirEntry) {
	for i := range entries {
		entries[i].Off = offsetOf(entries[i].Name)
	}
	slices.SortFunc(entries, func(a, b fuse.DirEntry) int { return cmp.Compare(a.Off, b.Off) })
}

var offsetSeed = maphash.MakeSeed()

// offsetOf puts "." and ".." first, and keeps every offset positive as a signed number.
func offsetOf(name string) uint64 {
	switch name {
	case ".":
		return 1
	case "..":
		return 2
	default:
		return 3 + maphash.String(offsetSeed, name)>>2
	}
}

// ListOnDisk returns the entries of a directory on the guest's disk.
func ListOnDisk(path string) ([]fuse.DirEntry, syscall.Errno) {
	stream, errno := fs.NewLoopbackDirStream(path)
	if errno != 0 {
		return nil, errno
	}
	defer stream.Close()
	var all []fuse.DirEntry
	for stream.HasNext() {
		entry, errno := stream.Next()
		if errno != 0 {
			return nil, errno
		}
		all = append(all, entry)
	}
	return all, 0
}
