package verify

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"quoll/cli/internal/config"
	"quoll/internal/policy/jail"
	"quoll/schemas/plan"
)

// This file answers what a subject's policy allows it.

// descriptorMounts is where a jail with an empty root has the directories of its descriptors mounted, by number.
const descriptorMounts = "/proc/self/fd"

// mayCall reports whether the jail allows any of the system calls, with at least some arguments.
func (s Subject) mayCall(calls ...string) bool {
	names := jail.CallNames(runtime.GOARCH)
	return slices.ContainsFunc(s.Jail.Calls, func(rule plan.CallRule) bool {
		return rule.Errno == 0 && slices.Contains(calls, names[rule.Number])
	})
}

// mayReach reports whether the process may open a path, as either it or the host would name that.
func (s Subject) mayReach(path string) bool {
	allowed := append([]string{s.Program}, s.Files...)
	for _, rule := range s.Jail.Paths {
		allowed = append(allowed, cmp.Or(rule.Path, descriptorMounts)) // A rule with no path is for a descriptor.
	}
	return slices.ContainsFunc(allowed, func(top string) bool {
		_, inside := config.Within(top, path)
		return inside
	})
}

// mayWrite reports whether a mount point in an empty root is that of a descriptor with write access.
// One name may stand for a run of descriptors, so a number belongs to the last name at or below it.
func (s Subject) mayWrite(point string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(point, descriptorMounts+"/"), "/")
	number, err := strconv.Atoi(first)
	if err != nil {
		return false
	}
	var owner plan.Descriptor
	for _, d := range s.Jail.Descriptors {
		if int(d.Number) <= number && d.Number > owner.Number {
			owner = d
		}
	}
	return slices.Contains(s.Jail.Paths, plan.PathRule{Descriptor: owner.Name, Access: plan.Access_write})
}

// harmlessInode matches the anonymous inodes that any process may have.
var harmlessInode = regexp.MustCompile(`^anon_inode:(\[(eventpoll|eventfd|signalfd|timerfd)\]|kvm-.*)$`)

// mayHold reports whether a descriptor was given to the process, or is of a kind that it may make.
func (c *checker) mayHold(number int, target string) bool {
	wasGiven := slices.ContainsFunc(c.Jail.Descriptors, func(d plan.Descriptor) bool {
		return int(d.Number) == number || (d.Name == "lifeline" && int(d.Number)+1 == number)
	})
	kind, _, _ := strings.Cut(target, ":")
	switch kind {
	case "socket":
		return wasGiven || c.mayCall("socket", "recvmsg")
	case "pipe":
		return wasGiven || number == syscall.Stdout || number == syscall.Stderr || c.mayCall("pipe2")
	case "anon_inode":
		return harmlessInode.MatchString(target) || (target == "anon_inode:inotify" && c.mayCall("inotify_init1"))
	}
	isOwnMemory := strings.HasPrefix(target, "/memfd:") && c.mayCall("memfd_create")
	return isOwnMemory || c.isDevNull(number) || c.mayReach(strings.TrimSuffix(target, " (deleted)"))
}

func (c *checker) isDevNull(number int) bool {
	held, err := os.Stat(c.proc.Path(fmt.Sprint("fd/", number)))
	if err != nil {
		return false
	}
	null, err := os.Stat(os.DevNull)
	return err == nil && os.SameFile(held, null)
}
