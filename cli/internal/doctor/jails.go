package doctor

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/procfs"
	"quoll/internal/install"
	"quoll/schemas/control"
)

// A trial is what came of running one real jailed job.
type trial struct {
	boot.Layers
	err error
}

// tryJail converts a tiny archive, which takes every part of a jail and no VM.
// It requires no layer, so that it can say which are there.
func tryJail(ctx context.Context, l limits.Limits) trial {
	l.Require.Layers = nil
	installation, installErr := install.Find()
	archive, archiveErr := os.CreateTemp("", "quoll-doctor-")
	disk, diskErr := os.CreateTemp("", "quoll-doctor-")
	for _, file := range []*os.File{archive, disk} {
		if file != nil {
			defer file.Close()
			_ = os.Remove(file.Name()) // Its descriptor is all that we need.
		}
	}
	if err := errors.Join(installErr, archiveErr, diskErr); err != nil {
		return trial{err: err}
	}
	writer := tar.NewWriter(archive)
	err := errors.Join(writer.WriteHeader(&tar.Header{Name: "etc/"}), writer.Close())
	if _, seekErr := archive.Seek(0, 0); err != nil || seekErr != nil {
		return trial{err: errors.Join(err, seekErr)}
	}
	_, layers, err := boot.Worker{Install: installation, Limits: l}.MakeImage(ctx, "", archive, disk)
	return trial{layers, err}
}

func (c *chart) ourJails(p Patient, t trial) {
	switch {
	case p.LimitsErr != nil:
		c.problem(Fail, "limits", p.LimitsErr, "")
	case p.Limits.Present():
		c.ok("limits", limits.Path+" is in force")
	}
	if t.err != nil {
		c.problem(Fail, "quoll", t.err, "mend what the host's checks found, or install Quoll again")
	} else {
		c.ok("quoll", "a jail was made and ran, with "+layersOf(t.NoNamespaces == "", t.NoCgroup == ""))
	}
	if os.Geteuid() == 0 {
		c.add(Warn, "user", "this is root, so the supervisor has every privilege", "run Quoll as an ordinary user")
	}
	if p.VerifyErr != nil {
		c.problem(Warn, "running VMs", p.VerifyErr, "see `quoll policy verify --all`")
	}
	for _, vm := range p.Running {
		var differences []string
		for _, report := range vm.Reports {
			for _, difference := range report.Differences {
				differences = append(differences, report.Role+": "+difference)
			}
		}
		namespaces := slices.ContainsFunc(vm.Processes, func(p control.Process) bool { return len(p.Namespaces) > 0 })
		cgroups := slices.ContainsFunc(vm.Processes, func(p control.Process) bool { return p.Cgroup != "" })
		if differences == nil {
			c.ok("vm "+vm.Name, "its processes match their policies, with "+layersOf(namespaces, cgroups))
		} else {
			c.add(Warn, "vm "+vm.Name, strings.Join(differences, "; "), fmt.Sprintf("run `quoll stop %s`, and start it again", vm.Name))
		}
	}
}

func layersOf(namespaces, cgroups bool) string {
	word := map[bool]string{true: "", false: "no "}
	return fmt.Sprintf("seccomp, Landlock, %snamespaces and %scgroup limits", word[namespaces], word[cgroups])
}

var (
	hypervisorName = regexp.MustCompile(`^(firecracker|cloud-hyperviso|qemu-system-|qemu-kvm$|kvm$)`)
	tapDevice      = regexp.MustCompile(`^/dev/(net/tun|tap\d+|vhost-net)$`)
	tapArgument    = regexp.MustCompile(`^(tap|bridge)(,|$)|(^|,)tap=|"type": ?"tap"`)
)

// otherHypervisors finds those that would be an easier way into this host than ours.
func (c *chart) otherHypervisors(proc string, ours []VM) {
	root := func(p procfs.Process) (mount procfs.Mount) {
		for _, m := range p.Mounts() {
			if m.Point == "/" {
				mount = procfs.Mount{Device: m.Device, Root: m.Root}
			}
		}
		return mount
	}
	hostRoot, before := root(procfs.Process(filepath.Join(proc, "self"))), len(c.findings)
	for _, p := range procfs.All(proc) {
		name, pid, args := filepath.Base(p.Args()[0]), filepath.Base(string(p)), p.Args()
		if !hypervisorName.MatchString(name) || slices.ContainsFunc(ours, func(vm VM) bool {
			return slices.ContainsFunc(vm.Processes, func(p control.Process) bool { return fmt.Sprint(p.Pid) == pid })
		}) {
			continue
		}
		descriptors, hidden := p.Descriptors()
		onTAP := slices.ContainsFunc(args, tapArgument.MatchString)
		for _, target := range descriptors {
			onTAP = onTAP || tapDevice.MatchString(target)
		}
		// Cloud Hypervisor filters each thread by itself, and not its first.
		filtered := slices.ContainsFunc(p.Threads(), func(s procfs.Status) bool { return s.Field("Seccomp") == "2" })
		check, sound := fmt.Sprintf("%s (pid %s)", name, pid), len(c.findings)
		if p.Status().Field("Uid") == "0" {
			c.add(Warn, check, "it runs as root", "give it a user of its own in the kvm group")
		}
		if !filtered {
			c.add(Warn, check, "it has no seccomp filter", "use -sandbox on for QEMU, --seccomp true for Cloud Hypervisor, and no --no-seccomp for Firecracker")
		}
		if root(p) == hostRoot {
			c.add(Warn, check, "it has no chroot, and sees the host's files", "run it under Firecracker's jailer, or in a chroot or mount namespace of its own")
		}
		if onTAP {
			c.add(Warn, check, "it is on TAP, so the host's kernel parses its guest's frames", "use a user-mode network such as passt, or keep the host's kernel patched")
		}
		if len(c.findings) == sound && hidden != nil {
			c.ok(check, "not root, with seccomp and a chroot; /proc does not show whether it holds a TAP")
		} else if len(c.findings) == sound {
			c.ok(check, "not root, with seccomp and a chroot, and not on TAP")
		}
	}
	if len(c.findings) == before {
		c.ok("other hypervisors", "/proc shows no other Firecracker, Cloud Hypervisor or QEMU")
	}
}
