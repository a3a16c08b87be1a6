package filetxn

import "golang.org/x/sys/unix"

// FileID identifies one version of a file. It changes when the file is written or replaced, and not when it is moved.
// A nil FileID stands for no file.
type FileID struct {
	Inode    uint64 `json:"inode"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"`
	Mode     uint32 `json:"mode"`

	// Changed is the ctime, which also reveals a write whose mtime was set back. A move changes it, so equals
	// ignores it. It is zero for a file with several hard links.
	Changed int64 `json:"changed"`
}

// Identify returns the FileID of an absolute path, or nil if that is a directory or does not exist.
func Identify(path string) *FileID {
	stat, found := lstat(path)
	if !found || isDir(&stat) {
		return nil
	}
	id := &FileID{Inode: stat.Ino, Size: stat.Size, Modified: stat.Mtim.Nano(), Mode: modeOf(&stat)}
	if stat.Nlink == 1 {
		id.Changed = stat.Ctim.Nano()
	}
	return id
}

// IsRegular reports whether the file exists and is a regular one.
func (id *FileID) IsRegular() bool { return id != nil && id.Mode&unix.S_IFMT == unix.S_IFREG }

// equals reports whether both files exist and are the same version.
func (id *FileID) equals(other *FileID) bool {
	if id == nil || other == nil {
		return false
	}
	return id.Inode == other.Inode && id.Size == other.Size && id.Modified == other.Modified && id.Mode == other.Mode
}
