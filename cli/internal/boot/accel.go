package boot

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"syscall"

	"quoll/cli/internal/store"
	"quoll/internal/readfile"
)

// A host is what decides whether KVM can be used.
type host struct {
	device  string
	cpuinfo string
	bootID  string

	// note holds the boot id of the last time that KVM opened and then ran no guest.
	note string

	open    func(path string) error
	inGroup func(gid uint32) (name string, member bool)
}

func thisHost(home *store.Home) host {
	return host{
		device: "/dev/kvm", cpuinfo: "/proc/cpuinfo", bootID: "/proc/sys/kernel/random/boot_id", note: home.NotePath("kvm-is-silent"),
		open: func(path string) error {
			file, err := os.OpenFile(path, os.O_RDWR, 0)
			_ = file.Close()
			return err
		},
		inGroup: func(gid uint32) (string, bool) {
			id := strconv.Itoa(int(gid))
			name, groups := id, []string(nil)
			if group, err := user.LookupGroupId(id); err == nil {
				name = group.Name
			}
			if me, err := user.Current(); err == nil {
				groups, _ = me.GroupIds() // Then we are in none.
			}
			return name, slices.Contains(groups, id)
		},
	}
}

// A kvmProblem is why KVM cannot be used, and what would mend it.
type kvmProblem struct{ cause, remedy string }

var silentKVM = &kvmProblem{"it opens, but did not run the guest", "`--accel kvm` tries it again and shows why"}

// KVMProblem says why --accel auto would emulate, and what would mend that. Both are empty if it would not.
func KVMProblem(home *store.Home) (cause, remedy string) {
	if problem := thisHost(home).problem(); problem != nil {
		return problem.cause, problem.remedy
	}
	return "", ""
}

// hardwareFlag takes any arm64 CPU, which has "Features" and on which there is no /dev/kvm unless it works.
var hardwareFlag = regexp.MustCompile(`(?m)^(flags\s*:.* (vmx|svm)\b|Features\s*:)`)

// problem finds what can be known without booting a guest.
func (h host) problem() *kvmProblem {
	const enable = "turn on virtualization in the firmware, or nested virtualization if this machine is itself a VM"
	info, err := os.Stat(h.device)
	if err != nil {
		return &kvmProblem{"there is no " + h.device, enable}
	}
	if cpuinfo, err := readfile.Regular(h.cpuinfo, readfile.MaxSystem); err == nil && !hardwareFlag.Match(cpuinfo) {
		return &kvmProblem{"the CPU shows neither vmx nor svm", enable}
	}
	if err = h.open(h.device); err == nil {
		boot, _ := readfile.Regular(h.bootID, readfile.MaxSystem)
		if noted, _ := readfile.Regular(h.note, readfile.MaxSystem); len(boot) > 0 && bytes.Equal(noted, boot) {
			return silentKVM
		}
		return nil
	}
	problem := &kvmProblem{cause: fmt.Sprintf("cannot open %s: %s", h.device, errors.Unwrap(err)), remedy: "check that the kvm module is loaded"}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && errors.Is(err, os.ErrPermission) {
		group, member := h.inGroup(stat.Gid)
		switch {
		case stat.Gid == 0:
			problem.remedy = "have it belong to the kvm group, with mode 0660, and join that group"
		case member:
			problem.remedy = fmt.Sprintf("you are in the %s group, but this session is older than that: log in again", group)
		default:
			problem.remedy = fmt.Sprintf("run `sudo usermod -aG %s $USER`, then log in again", group)
		}
	}
	return problem
}

// withAccel calls start with the accelerator that the setting comes to. start reports whether it
// failed because the guest never spoke.
func (h host) withAccel(setting string, say func(string), start func(accel string) (silent bool, err error)) error {
	if setting != "auto" && setting != "kvm" {
		_, err := start(setting)
		return err
	}
	problem := h.problem()
	if problem == silentKVM && setting == "kvm" {
		problem = nil
	}
	tried := problem == nil
	if tried {
		silent, err := start("kvm")
		if err == nil {
			_ = os.Remove(h.note)
		}
		if !silent || setting == "kvm" {
			return err
		}
		problem = silentKVM
	}
	if setting == "kvm" {
		return fmt.Errorf("cannot use KVM: %s\nhint: %s", problem.cause, problem.remedy)
	}
	say(fmt.Sprintf("using emulation, which is slow, instead of KVM: %s (%s)", problem.cause, problem.remedy))
	_, err := start("tcg")
	if tried && err == nil {
		boot, _ := readfile.Regular(h.bootID, readfile.MaxSystem) // Without it, KVM is tried every time.
		_ = os.WriteFile(h.note, boot, 0o600)                     // Only now is it known that the fault was KVM's.
	}
	return err
}
