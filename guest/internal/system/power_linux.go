package system

import (
	"log"
	"os"
	"os/signal"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// gracePeriod is how long programs have after SIGTERM, and again after SIGKILL.
const gracePeriod = 10 * time.Second

// EndProcesses ends every process but this one and exceptPID, which the others need in order to finish.
func EndProcesses(exceptPID int) {
	signalAndWait(exceptPID, unix.SIGTERM, unix.SIGCONT)
	signalAndWait(exceptPID, unix.SIGKILL)
}

func signalAndWait(exceptPID int, signals ...unix.Signal) {
	for _, pid := range listProcesses(exceptPID) {
		for _, number := range signals {
			_ = unix.Kill(pid, number) // It may have ended.
		}
	}
	deadline := time.Now().Add(gracePeriod)
	for len(listProcesses(exceptPID)) > 0 && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
	}
}

// listProcesses returns the live processes but this one and exceptPID.
func listProcesses(exceptPID int) []int {
	entries, _ := os.ReadDir("/proc") // Without it, none can be found.
	var pids []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == 1 || pid == exceptPID {
			continue
		}
		// Kernel threads and zombies have no executable.
		if _, err := os.Readlink("/proc/" + entry.Name() + "/exe"); err == nil {
			pids = append(pids, pid)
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

// PowerOff does not return. The host ends the VM on a reboot too.
func PowerOff(reboot bool) {
	if reboot {
		log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
	}
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
}
