package doctor

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"quoll/cli/internal/procfs"
)

var (
	hypervisorName = regexp.MustCompile(`^(firecracker|cloud-hyperviso|qemu-system-|qemu-kvm$|kvm$)`)
	tapDevice      = regexp.MustCompile(`^/dev/(net/tun|tap\d+|vhost-net)$`)
	tapArgument    = regexp.MustCompile(`^(tap|bridge)(,|$)|(^|,)tap=|"type": ?"tap"`)
)

// checkOtherHypervisors looks for hypervisors that would be an easier way into this host than Quoll's own.
func (c *checker) checkOtherHypervisors(proc string, ours []VM) {
	ownPids := map[string]bool{}
	for _, running := range ours {
		for _, process := range running.Processes {
			ownPids[fmt.Sprint(process.Pid)] = true
		}
	}
	hostRoot := rootOf(procfs.Process(filepath.Join(proc, "self")))
	found := false
	for _, process := range procfs.All(proc) {
		name := filepath.Base(process.Args()[0])
		pid := filepath.Base(string(process))
		if hypervisorName.MatchString(name) && !ownPids[pid] {
			found = true
			c.checkHypervisor(fmt.Sprintf("%s (pid %s)", name, pid), process, hostRoot)
		}
	}
	if !found {
		c.ok("other hypervisors", "/proc shows no other Firecracker, Cloud Hypervisor or QEMU")
	}
}

func (c *checker) checkHypervisor(check string, process procfs.Process, hostRoot procfs.Mount) {
	descriptors, descriptorsErr := process.Descriptors()
	onTAP := slices.ContainsFunc(process.Args(), tapArgument.MatchString)
	for _, target := range descriptors {
		onTAP = onTAP || tapDevice.MatchString(target)
	}
	// Cloud Hypervisor filters each thread by itself, and not its first.
	isFiltered := slices.ContainsFunc(process.Threads(), procfs.Status.HasSeccompFilter)

	before := len(c.findings)
	if process.Status().Field("Uid") == "0" {
		c.add(Warn, check, "it runs as root", "give it a user of its own in the kvm group")
	}
	if !isFiltered {
		c.add(Warn, check, "it has no seccomp filter",
			"use -sandbox on for QEMU, --seccomp true for Cloud Hypervisor, and no --no-seccomp for Firecracker")
	}
	if rootOf(process) == hostRoot {
		c.add(Warn, check, "it has no chroot, and sees the host's files",
			"run it under Firecracker's jailer, or in a chroot or mount namespace of its own")
	}
	if onTAP {
		c.add(Warn, check, "it is on TAP, so the host's kernel parses its guest's frames",
			"use a user-mode network such as passt, or keep the host's kernel patched")
	}
	if len(c.findings) > before {
		return
	}
	if descriptorsErr != nil {
		c.ok(check, "not root, with seccomp and a chroot; /proc does not show whether it holds a TAP")
	} else {
		c.ok(check, "not root, with seccomp and a chroot, and not on TAP")
	}
}

// rootOf identifies the directory that is a process's root, by its device and its path there.
func rootOf(process procfs.Process) procfs.Mount {
	var root procfs.Mount
	for _, mount := range process.Mounts() {
		if mount.Point == "/" {
			root = procfs.Mount{Device: mount.Device, Root: mount.Root}
		}
	}
	return root
}
