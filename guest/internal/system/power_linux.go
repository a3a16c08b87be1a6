package system

import (
	"log"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// grace is how long programs have after SIGTERM, and again after SIGKILL.
const grace = 10 * time.Second

// EndProcesses ends every process but this one and spared, which the others need in order to finish.
func EndProcesses(spared int) {
	for _, signals := range [][]unix.Signal{{unix.SIGTERM, unix.SIGCONT}, {unix.SIGKILL}} {
		for _, pid := range programs(spared) {
			for _, signal := range signals {
				_ = unix.Kill(pid, signal) // It may have ended.
			}
		}
		for deadline := time.Now().Add(grace); len(programs(spared)) > 0 && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

// programs lists live processes. Kernel threads and zombies have no executable.
func programs(spared int) []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != 1 && pid != spared {
			if _, err := os.Readlink("/proc/" + entry.Name() + "/exe"); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Freeze leaves a file system as clean as unmounting would, which the overlay on it prevents.
func Freeze(folder *os.File) {
	const fifreeze = 0xc0045877
	if err := unix.IoctlSetInt(int(folder.Fd()), fifreeze, 0); err != nil {
		log.Print("freezing the disk: ", err)
	}
}

// PowerOff does not return.
func PowerOff() {
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}
