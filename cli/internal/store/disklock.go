package store

import (
	"os"
	"path/filepath"
	"time"
)

const diskLockName = "disk.lock"

// A HeldDisk is an open disk. It stays locked until every copy of its files is closed.
type HeldDisk struct {
	// Disk is nil if it is missing.
	Disk *os.File

	// DiskLock is nil if the lock is on the disk itself.
	DiskLock *os.File
}

// CloseDisk closes this process's copies.
func (d HeldDisk) CloseDisk() {
	_ = d.Disk.Close()
	_ = d.DiskLock.Close()
}

// lockPathOf returns the file whose lock stands for a disk.
func lockPathOf(disk string) string {
	if directory := filepath.Dir(disk); hypervisorLocksCollide(directory) {
		return filepath.Join(directory, diskLockName)
	}
	return disk
}

// lockDisk is lock, for a disk that a hypervisor is to open.
func lockDisk(path string, flag, how int, patience time.Duration) (HeldDisk, error) {
	lockPath := lockPathOf(path)
	if lockPath == path {
		disk, err := lock(path, flag, how, patience)
		return HeldDisk{Disk: disk}, err
	}
	beside, err := lock(lockPath, os.O_RDWR|os.O_CREATE, how, patience)
	if err != nil {
		return HeldDisk{}, err
	}
	disk, err := os.OpenFile(path, flag, 0)
	if err != nil {
		_ = beside.Close()
		return HeldDisk{}, err
	}
	return HeldDisk{Disk: disk, DiskLock: beside}, nil
}
