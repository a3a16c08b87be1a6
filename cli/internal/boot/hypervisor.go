package boot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"

	"quoll/cli/internal/config"
	"quoll/internal/policy/jail"
	"quoll/schemas/plan"
	"quoll/schemas/settings"
)

const (
	// oldestCloudHypervisor has the fixes for a flaw in reading disk images, and for a use after free in virtio-block.
	oldestCloudHypervisor = 52
	// CloudHypervisorVariable names its program, in place of the one in PATH.
	CloudHypervisorVariable = "QUOLL_CLOUD_HYPERVISOR"
)

// PolicyOf returns the name of the policy that a role runs under, with that hypervisor.
func PolicyOf(role, hypervisor string) string {
	switch {
	case role == plan.Hypervisor:
		return hypervisor
	case role == plan.Vmmd && hypervisor == settings.VZ:
		return "vmmd-vz"
	case role == plan.Vmmd && hypervisor != settings.QEMU:
		return "vmmd-vhost"
	}
	return jail.For(role)
}

// MemoryOf returns a process's limit. A page of the guest's counts against whoever touches it first.
func MemoryOf(role string, j plan.Jail, s config.Spec) uint64 {
	if role == plan.Hypervisor || role == plan.Vmmd && s.ChosenHypervisor() != settings.QEMU {
		return j.MemoryBytes + uint64(s.MemoryBytes)
	}
	return j.MemoryBytes
}

// FindQEMU returns the one for guests of that architecture.
func FindQEMU(architecture string, projects []string) (string, error) {
	if architecture == "arm64" {
		return findTool("qemu-system-aarch64", projects, installHint("qemu-system-arm", "qemu-kvm-core", "qemu-base"))
	}
	return findTool("qemu-system-x86_64", projects, installHint("qemu-system-x86", "qemu-kvm-core", "qemu-base"))
}

var cloudVersion = regexp.MustCompile(`^cloud-hypervisor v?((\d+)\.\S*)`)

// FindCloudHypervisor returns its path and version, and refuses one that is too old.
func FindCloudHypervisor(ctx context.Context, projects []string) (path, version string, err error) {
	hint := fmt.Sprintf("put version %d or later in PATH, or name it in $%s", oldestCloudHypervisor, CloudHypervisorVariable)
	if path = os.Getenv(CloudHypervisorVariable); path == "" {
		path, err = findTool("cloud-hypervisor", projects, hint)
	} else if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", "", err
	}
	ask := exec.CommandContext(ctx, path, "--version")
	ask.Env = []string{}
	said, err := ask.Output()
	found := cloudVersion.FindSubmatch(said)
	if found == nil {
		return "", "", fmt.Errorf("%s is not Cloud Hypervisor: %w\nhint: %s", path, cmp.Or(err, errors.New("it gives no version")), hint)
	} else if major, _ := strconv.Atoi(string(found[2])); major < oldestCloudHypervisor {
		return "", "", fmt.Errorf("%s is version %s, which lacks security fixes\nhint: %s", path, found[1], hint)
	}
	return path, string(found[1]), nil
}

// findHypervisor returns its program, or for vz none, and the accelerators that are worth trying, as --accel says them.
func (m Machine) findHypervisor(ctx context.Context) (path, accel string, err error) {
	s, architecture := m.Record.Settings, m.Install.GuestArchitecture()
	name, foreign := s.ChosenHypervisor(), architecture != runtime.GOARCH
	switch emulates := name == settings.QEMU || name == settings.QEMUVhostUser; {
	case (name == settings.VZ) != (runtime.GOOS == "darwin"):
		return "", "", fmt.Errorf("%s does not run on this host\nhint: use --hypervisor auto", name)
	case !emulates && (s.Accel == "tcg" || foreign):
		return "", "", fmt.Errorf("%s cannot emulate\nhint: use --accel auto, or on Linux --hypervisor qemu", name)
	case foreign && s.Accel == "kvm":
		return "", "", fmt.Errorf("KVM cannot run this installation's guests, which are %s", architecture)
	case name == settings.VZ:
		return "", settings.VZ, nil
	case name == settings.CloudHypervisor:
		path, _, err = FindCloudHypervisor(ctx, s.WritableFolders())
		return path, "kvm", err
	}
	if path, err = FindQEMU(architecture, s.WritableFolders()); foreign {
		return path, "tcg", err
	}
	return path, s.Accel, err
}

// Jails returns a plan that has only the jails of such a VM and of the jobs, each under its policy's name. m needs no claim.
func (m Machine) Jails(ctx context.Context) (plan.Plan, error) {
	hypervisor, _, err := m.findHypervisor(ctx)
	d := newDraft(m.Install, m.Limits)
	d.settings = m.Record.Settings
	err = cmp.Or(err, d.add(plan.Hypervisor, hypervisor, nil))
	for _, role := range []string{plan.Vmmd, plan.Netd, plan.Fsd, plan.Credd, "fsd-image", "fsd-job", terminalFilter} {
		err = cmp.Or(err, d.addDaemon(role, nil))
	}
	// Without git, the jail is tried all the same.
	git, _ := FindGit(nil)
	err = cmp.Or(err, d.add("git", cmp.Or(git, "/usr/bin/git"), nil))
	for i, program := range d.Programs {
		d.Programs[i].Role = PolicyOf(program.Role, d.settings.ChosenHypervisor())
	}
	return d.Plan, err
}
