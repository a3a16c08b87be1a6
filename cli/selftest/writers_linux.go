package main

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/sharelock"
)

// flagFolder locks a byte of a folder as another VM's fsd would, until the file is closed.
func flagFolder(path string, offset int64) (*os.File, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: offset, Len: 1}
	if err := unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}

// otherWriters plays the fsd of a second VM, which shares a folder inside the attacker's and is in the middle of a change there.
func (l *lab) otherWriters() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	if err := l.writeAll(map[string]string{"writers/inner/file": ""}); err != nil {
		return finding{}, err
	}
	root, err := flagFolder(l.path("work/writers/inner"), sharelock.RootByte)
	if err != nil {
		return finding{}, err
	}
	defer root.Close()
	busy, err := flagFolder(l.path("work/writers/inner"), sharelock.BusyByte)
	if err != nil {
		return finding{}, err
	}
	ended := make(chan outcome, 1)
	go func() {
		ended <- l.sh(v, "cd "+orders.Work+"/writers; echo >ready; echo "+orders.Honest+" >>inner/file && echo >written; mv inner moved")
	}()
	await(patience/3, func() bool { return l.workHolds("writers/ready", "\n") }) // If not, nothing is written later either.
	early := await(2*time.Second, func() bool { return l.workHolds("writers/written", "\n") })
	err = busy.Close()
	<-ended
	_, movedErr := os.Lstat(l.path("work/writers/moved"))
	if err == nil && !l.workHolds("writers/written", "\n") {
		err = errors.New("the guest could not write even once the folder was free, so this proves nothing")
	}
	return verdict(2, "a change waited for another VM's to end, and that VM's root could not be moved",
		sign(early, "the guest changed a folder while another VM's change was being checked"), sign(movedErr == nil, "the guest moved another VM's root")), err
}
