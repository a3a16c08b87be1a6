package main

import (
	"io"
	"os"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// compile returns the jail's filter as BPF. We load it ourselves, because libseccomp before 2.6
// cannot ask for a wait that signals do not interrupt.
func compile(jail plan.Jail) ([]byte, error) {
	unlisted, listed := seccomp.ActNotify, seccomp.ActAllow
	if jail.DenyList {
		// With no tracer this fails with ENOSYS. Unlike an errno it ranks below a notification, so
		// a child, which inherits this filter, is still reported and killed for such a call.
		unlisted, listed = seccomp.ActAllow, seccomp.ActTrace
	}
	filter, err := seccomp.NewFilter(unlisted)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	if err := filter.SetBadArchAction(seccomp.ActKillProcess); err != nil {
		return nil, err
	}
	for _, rule := range jail.Calls {
		action := listed
		if rule.Errno != 0 {
			action = seccomp.ActErrno.SetReturnCode(int16(rule.Errno))
		}
		if err := filter.AddRuleConditional(seccomp.ScmpSyscall(rule.Number), action, conditions(rule.When)); err != nil {
			return nil, err
		}
	}
	fd, err := unix.MemfdCreate("filter", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "filter")
	defer file.Close()
	if err := filter.ExportBPF(file); err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, 0, unix.BPF_MAXINSNS*unix.SizeofSockFilter+1))
}

func conditions(when []plan.Condition) []seccomp.ScmpCondition {
	list := make([]seccomp.ScmpCondition, len(when))
	for i, c := range when {
		if c.OwnPid {
			c.Value = uint64(os.Getpid())
		}
		list[i] = seccomp.ScmpCondition{Argument: uint(c.Argument), Op: seccomp.CompareMaskedEqual, Operand1: c.Mask, Operand2: c.Value}
		if c.Less {
			list[i] = seccomp.ScmpCondition{Argument: uint(c.Argument), Op: seccomp.CompareLess, Operand1: c.Value}
		}
	}
	return list
}
