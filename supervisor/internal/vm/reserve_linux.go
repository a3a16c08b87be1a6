package vm

import "golang.org/x/sys/unix"

// blockWrites has the kernel refuse a process's writes to files, or allow them again. The hypervisor's
// jail cannot change a limit. QEMU writes on threads that block the SIGXFSZ which comes with each refusal.
func blockWrites(pid int, block bool) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	if block {
		limit.Cur = 0
	}
	return unix.Prlimit(pid, unix.RLIMIT_FSIZE, &limit, nil)
}
