package system

import (
	"log"
	"os"
	"os/signal"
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
			for _, number := range signals {
				_ = unix.Kill(pid, number) // It may have ended.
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

// AwaitPowerSignal returns when a program asks init to reboot, halt or power off, as BusyBox's do.
func AwaitPowerSignal() (reboot bool) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	return <-signals == unix.SIGTERM
}

// PowerOff does not return. To the host, a reboot too is the end.
func PowerOff(reboot bool) {
	if reboot {
		log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
	}
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}
