package store

import "golang.org/x/sys/unix"

// hypervisorLocksCollide is true on NFS and SMB. There an flock is a lock on the file's bytes, which
// a hypervisor's own locks conflict with.
func hypervisorLocksCollide(dir string) bool {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return false // Then the disk cannot be opened either.
	}
	return fs.Type == unix.NFS_SUPER_MAGIC || fs.Type == unix.CIFS_SUPER_MAGIC || fs.Type == unix.SMB2_SUPER_MAGIC
}
