package main

import (
	"io"
	"os"

	seccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"quoll/schemas/plan"
)

// filterRules say what a filter does with each system call.
type filterRules struct {
	calls []plan.CallRule

	// listed is the action for a call that matches a rule with no errno, and unlisted for one that matches none.
	listed, unlisted seccomp.ScmpAction
}

func rulesOf(jail plan.Jail) filterRules {
	if jail.DenyList {
		// With no tracer, ActTrace fails a call with ENOSYS. Unlike an errno it ranks below a notification, so
		// a child, which inherits this filter, is still reported and killed for such a call.
		return filterRules{calls: jail.Calls, listed: seccomp.ActTrace, unlisted: seccomp.ActAllow}
	}
	return filterRules{calls: jail.Calls, listed: seccomp.ActAllow, unlisted: seccomp.ActNotify}
}

// compileFilter returns the jail's filter as BPF. We load it ourselves, because libseccomp before 2.6
// cannot ask for a wait that signals do not interrupt.
func compileFilter(jail plan.Jail) ([]byte, error) {
	//guard:seccomp guardOffAllowAll($, $1)
	rules := rulesOf(jail)
	filter, err := seccomp.NewFilter(rules.unlisted)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	if err := filter.SetBadArchAction(seccomp.ActKillProcess); err != nil {
		return nil, err
	}
	for _, rule := range rules.calls {
		action := rules.listed
		if rule.Errno != 0 {
			action = seccomp.ActErrno.SetReturnCode(int16(rule.Errno))
		}
		var conditions []seccomp.ScmpCondition
		for _, condition := range rule.When {
			conditions = append(conditions, convertCondition(condition))
		}
		if err := filter.AddRuleConditional(seccomp.ScmpSyscall(rule.Number), action, conditions); err != nil {
			return nil, err
		}
	}
	return exportBPF(filter)
}

func convertCondition(condition plan.Condition) seccomp.ScmpCondition {
	argument := uint(condition.Argument)
	value := condition.Value
	if condition.OwnPid {
		value = uint64(os.Getpid())
	}
	if condition.Less {
		return seccomp.ScmpCondition{Argument: argument, Op: seccomp.CompareLess, Operand1: value}
	}
	return seccomp.ScmpCondition{
		Argument: argument,
		Op:       seccomp.CompareMaskedEqual,
		Operand1: condition.Mask,
		Operand2: value,
	}
}

func exportBPF(filter *seccomp.ScmpFilter) ([]byte, error) {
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
