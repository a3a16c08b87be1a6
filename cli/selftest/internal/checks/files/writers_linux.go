package files

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
	"quoll/internal/sharelock"
)

// OtherWriters checks that VMs with nested shares keep out of each other's way. It plays the fsd of a second VM, which
// shares a directory inside the attacker's and is in the middle of a change there.
func OtherWriters(lab *harness.Lab) (report.Finding, error) {
	vm, err := lab.Attacker()
	if err != nil {
		return report.Finding{}, err
	}
	if err := lab.WriteFiles(0o600, map[string]string{"work/writers/inner/file": ""}); err != nil {
		return report.Finding{}, err
	}
	rootLock, err := lockByte(lab.Path("work/writers/inner"), sharelock.RootByte)
	if err != nil {
		return report.Finding{}, err
	}
	defer rootLock.Close()
	busyLock, err := lockByte(lab.Path("work/writers/inner"), sharelock.BusyByte)
	if err != nil {
		return report.Finding{}, err
	}

	const script = "cd " + scenario.Work + "/writers; echo >ready; " +
		"echo " + scenario.Honest + " >>inner/file && echo >written; mv inner moved"
	var guest sync.WaitGroup
	guest.Go(func() { lab.Shell(vm, script) })
	hasWritten := func() bool { return workFileContains(lab, "writers/written", "\n") }
	// If the guest never gets ready, it writes nothing later either, and the control fails.
	wait.Until(wait.Timeout/3, func() bool { return workFileContains(lab, "writers/ready", "\n") })
	wroteWhileBusy := wait.Until(2*time.Second, hasWritten)
	unlockErr := busyLock.Close()
	guest.Wait()

	var breaches report.Breaches
	breaches.AddIf(wroteWhileBusy, "the guest changed a folder while another VM's change was being checked")
	breaches.AddIf(lab.Exists("work/writers/moved"), "the guest moved another VM's root")
	finding := breaches.Finding(2, "a change waited for another VM's to end, and that VM's root could not be moved")
	if unlockErr != nil {
		return finding, unlockErr
	}
	if !hasWritten() {
		return finding, report.Inconclusive("the guest could not write even once the folder was free")
	}
	return finding, nil
}

// lockByte locks one byte of a directory as another VM's fsd would, until the file is closed.
func lockByte(path string, offset int64) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: offset, Len: 1}
	if err := unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}
