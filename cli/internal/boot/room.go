package boot

import (
	"fmt"

	"quoll/cli/internal/config"
	"quoll/internal/diskspace"
)

// templateRoom is well above what a template takes.
const templateRoom = 256 << 20

// checkRoom refuses a VM that would be paused at its first write.
func (m Machine) checkRoom() error {
	if usage := m.diskUsage(); usage.Free < usage.ResumeAt() {
		return fmt.Errorf("there is no space left on the disk that holds %s: %s is free, and a VM needs %s to leave the host its reserve\n"+
			"hint: make room on that disk and try again; `quoll df` shows what Quoll keeps", m.Home.DataFolder(), config.Size(usage.Free), config.Size(usage.ResumeAt()))
	}
	return nil
}

func (m Machine) hasRoomForTemplate() bool {
	usage := m.diskUsage()
	return usage.Reserve == 0 || usage.Free >= usage.ResumeAt()+templateRoom
}

// diskUsage is zero for a file system that does not say.
func (m Machine) diskUsage() diskspace.Usage {
	usage, _ := diskspace.Measure(int(m.Claim.Lock.Fd()))
	return usage
}
