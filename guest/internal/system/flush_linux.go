package system

import (
	"errors"
	"os"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"quoll/schemas/agent"
)

// fuseWriteback matches while pages of a share's mapped files are on their way to the host.
// sync does not wait for those.
var fuseWriteback = regexp.MustCompile(`WritebackTmp: +[1-9]`)

// Sync writes what is cached to the disks and the shares.
func Sync() {
	unix.Sync()
	awaitFuseWriteback()
}

func awaitFuseWriteback() {
	deadline := time.Now().Add(gracePeriod)
	for time.Now().Before(deadline) {
		memory, _ := os.ReadFile("/proc/meminfo") // Without it there is nothing to wait for.
		if !fuseWriteback.Match(memory) {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Flush readies the guest for a power cut. It suspends every program but exceptPID, writes out what they
// have written, and leaves the disks clean. resume undoes that, also after an error.
func Flush(shares []agent.Share, disks []*os.File, exceptPID int) (resume func(), _ error) {
	resumePrograms := Suspend(exceptPID)
	errs := []error{SyncShares(shares)}
	var frozen []*os.File
	for _, disk := range disks {
		err := Freeze(disk)
		if err == nil {
			frozen = append(frozen, disk)
		} else if !errors.Is(err, unix.EBUSY) { // One that is frozen already is clean.
			errs = append(errs, err)
		}
	}
	resume = func() {
		for _, disk := range frozen {
			Thaw(disk)
		}
		resumePrograms()
	}
	return resume, errors.Join(errs...)
}

// SyncShares returns once what has been written to the shares is on the host.
func SyncShares(shares []agent.Share) error {
	var errs []error
	for _, share := range shares {
		if !share.ReadOnly {
			errs = append(errs, syncShare(share.Path))
		}
	}
	awaitFuseWriteback()
	return errors.Join(errs...)
}

// syncShare syncs everything if the share cannot be opened, as when it has been moved.
func syncShare(path string) error {
	top, err := os.Open(path)
	if err != nil {
		unix.Sync()
		return nil // It has been synced with the rest.
	}
	defer top.Close()
	// Linux does not tell a FUSE server of a syncfs, so this has it send the writes that it has put off.
	_ = top.Sync() // The host may be unable to sync the folder itself.
	return unix.Syncfs(int(top.Fd()))
}
