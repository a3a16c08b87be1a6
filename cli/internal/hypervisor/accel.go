package hypervisor

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"syscall"

	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// BootIDPath is a file whose text changes each time that the host boots.
const BootIDPath = "/proc/sys/kernel/random/boot_id"

// A kvmHost is all that decides whether KVM can be used. Tests make one of decoys.
type kvmHost struct {
	device  string
	cpuinfo string
	bootID  string

	// silentNote is a file with the boot id of the last time that KVM opened and then ran no guest.
	silentNote string

	open    func(path string) error
	inGroup func(gid uint32) (name string, member bool)
}

func thisHost(home *store.Home) kvmHost {
	return kvmHost{
		device:     "/dev/kvm",
		cpuinfo:    "/proc/cpuinfo",
		bootID:     BootIDPath,
		silentNote: home.NotePath("kvm-is-silent"),
		open:       tryOpen,
		inGroup:    userInGroup,
	}
}

func tryOpen(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

// userInGroup asks the user database, which may be newer than this process's own groups.
func userInGroup(gid uint32) (name string, member bool) {
	id := strconv.Itoa(int(gid))
	name = id
	if group, err := user.LookupGroupId(id); err == nil {
		name = group.Name
	}
	me, err := user.Current()
	if err != nil {
		return name, false
	}
	groups, err := me.GroupIds()
	return name, err == nil && slices.Contains(groups, id)
}

// A kvmProblem is why KVM cannot be used, and what would fix that.
type kvmProblem struct{ cause, remedy string }

var silentKVM = &kvmProblem{"it opens, but did not run the guest", "`--accel kvm` tries it again and shows why"}

// KVMProblem says why --accel auto would emulate, and what would fix that. Both are empty if it would not.
func KVMProblem(home *store.Home) (cause, remedy string) {
	if problem := thisHost(home).problem(); problem != nil {
		return problem.cause, problem.remedy
	}
	return "", ""
}

// hardwareFlag also matches any arm64 CPU, which has "Features", and on which there is no /dev/kvm unless it works.
var hardwareFlag = regexp.MustCompile(`(?m)^(flags\s*:.* (vmx|svm)\b|Features\s*:)`)

// problem finds what can be known without booting a guest.
func (h kvmHost) problem() *kvmProblem {
	const enable = "turn on virtualization in the firmware, or nested virtualization if this machine is itself a VM"
	info, err := os.Stat(h.device)
	if err != nil {
		return &kvmProblem{"there is no " + h.device, enable}
	}
	cpuinfo, err := readfile.Regular(h.cpuinfo, readfile.MaxSystem)
	if err == nil && !hardwareFlag.Match(cpuinfo) {
		return &kvmProblem{"the CPU shows neither vmx nor svm", enable}
	}
	if err := h.open(h.device); err != nil {
		return &kvmProblem{fmt.Sprintf("cannot open %s: %s", h.device, errors.Unwrap(err)), h.openRemedy(info, err)}
	}
	if h.wasSilentSinceBoot() {
		return silentKVM
	}
	return nil
}

func (h kvmHost) openRemedy(device fs.FileInfo, openErr error) string {
	stat, ok := device.Sys().(*syscall.Stat_t)
	if !ok || !errors.Is(openErr, os.ErrPermission) {
		return "check that the kvm module is loaded"
	}
	if stat.Gid == 0 {
		return "have it belong to the kvm group, with mode 0660, and join that group"
	}
	group, member := h.inGroup(stat.Gid)
	if member {
		return fmt.Sprintf("you are in the %s group, but this session is older than that: log in again", group)
	}
	return fmt.Sprintf("run `sudo usermod -aG %s $USER`, then log in again", group)
}

func (h kvmHost) wasSilentSinceBoot() bool {
	bootID, err := readfile.Regular(h.bootID, readfile.MaxSystem)
	if err != nil || len(bootID) == 0 {
		return false
	}
	noted, err := readfile.Regular(h.silentNote, readfile.MaxSystem)
	return err == nil && bytes.Equal(noted, bootID)
}

// noteSilence spares later starts the wait for KVM. If it fails, they try KVM again.
func (h kvmHost) noteSilence() {
	if bootID, err := readfile.Regular(h.bootID, readfile.MaxSystem); err == nil {
		_ = os.WriteFile(h.silentNote, bootID, 0o600)
	}
}

// A StartFunc starts a VM with one accelerator, and reports whether it failed because the guest never spoke.
type StartFunc func(accel string) (silent bool, err error)

// WithAccel calls start with the accelerator that the setting of --accel comes to. For "auto" that is KVM and, if
// KVM is missing or runs no guest, emulation, of which it warns the user.
func WithAccel(home *store.Home, setting string, warn func(string), start StartFunc) error {
	return thisHost(home).withAccel(setting, warn, start)
}

func (h kvmHost) withAccel(setting string, warn func(string), start StartFunc) error {
	if setting != "auto" && setting != "kvm" {
		_, err := start(setting)
		return err
	}
	problem := h.problem()
	tryKVM := problem == nil || problem == silentKVM && setting == "kvm"
	if tryKVM {
		silent, err := start("kvm")
		if err == nil {
			_ = os.Remove(h.silentNote) // There is seldom one.
		}
		if !silent || setting == "kvm" {
			return err
		}
		problem = silentKVM
	}
	if setting == "kvm" {
		return hint.New("cannot use KVM: "+problem.cause, problem.remedy)
	}
	warn(fmt.Sprintf("using emulation, which is slow, instead of KVM: %s (%s)", problem.cause, problem.remedy))
	if _, err := start("tcg"); err != nil {
		return err
	}
	if tryKVM {
		h.noteSilence() // Only now is it known that the fault was KVM's.
	}
	return nil
}
