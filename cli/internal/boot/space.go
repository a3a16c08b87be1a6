package boot

import (
	"fmt"

	"quoll/cli/internal/config"
	"quoll/internal/diskspace"
	"quoll/internal/hint"
)

// templateBytes is well above what a template takes.
const templateBytes = 256 << 20

// checkFreeSpace refuses a VM that would be paused at its first write.
func (in Instance) checkFreeSpace() error {
	usage := in.diskUsage()
	if usage.Free >= usage.ResumeAt() {
		return nil
	}
	err := fmt.Errorf(
		"there is no space left on the disk that holds %s: %s is free, and a VM needs %s to leave the host its reserve",
		in.Home.DataDir(), config.Size(usage.Free), config.Size(usage.ResumeAt()))
	return hint.Wrap(err, "make room on that disk and try again; `quoll df` shows what Quoll keeps")
}

func (in Instance) hasSpaceForTemplate() bool {
	usage := in.diskUsage()
	return usage.Reserve == 0 || usage.Free >= usage.ResumeAt()+templateBytes
}

func (in Instance) diskUsage() diskspace.Usage {
	usage, _ := diskspace.Measure(int(in.RunLock.Lock.Fd())) // A file system that does not say has no reserve.
	return usage
}
