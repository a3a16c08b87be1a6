package system

import (
	"errors"
	"os"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"quoll/schemas/agent"
)

// fuseWriteback matches while pages of a share's mapped files are on their way to the host. sync does not wait for those.
var fuseWriteback = regexp.MustCompile(`WritebackTmp: +[1-9]`)

// Sync writes what is cached to the disks and the shares.
func Sync() {
	unix.Sync()
	awaitShares()
}

func awaitShares() {
	for deadline := time.Now().Add(grace); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		memory, _ := os.ReadFile("/proc/meminfo") // Without it there is nothing to wait for.
		if !fuseWriteback.Match(memory) {
			return
		}
	}
}

// Flush readies the guest for a power cut. It suspends every program but spared, writes out what they
// have written, and leaves the disks clean. resume undoes that, also after an error.
func Flush(shares []agent.Share, disks []*os.File, spared int) (resume func(), err error) {
	resumePrograms := Suspend(spared)
	for _, share := range shares {
		if !share.ReadOnly {
			err = errors.Join(err, syncShare(share.Path))
		}
	}
	awaitShares()
	var frozen []*os.File
	for _, disk := range disks {
		switch freezeErr := Freeze(disk); {
		case freezeErr == nil:
			frozen = append(frozen, disk)
		case !errors.Is(freezeErr, unix.EBUSY): // One that is frozen already is clean.
			err = errors.Join(err, freezeErr)
		}
	}
	return func() {
		for _, disk := range frozen {
			Thaw(disk)
		}
		resumePrograms()
	}, err
}

// syncShare syncs everything if the share cannot be opened, as when it has been moved.
func syncShare(path string) error {
	top, err := os.Open(path)
	if err != nil {
		unix.Sync()
		return nil // It has been synced with the rest.
	}
	defer top.Close()
	return unix.Syncfs(int(top.Fd()))
}
