package doctor

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"quoll/cli/internal/cgroup"
	"quoll/cli/internal/hosttool"
	"quoll/cli/internal/hypervisor"
	"quoll/cli/internal/limits"
	"quoll/internal/install"
)

func (c *checker) checkHost(ctx context.Context, root string, in Input, trial jailTrial) {
	if platform := runtime.GOOS + "/" + runtime.GOARCH; platform != "linux/amd64" {
		c.add(Warn, "platform", "Quoll has been compiled for "+platform+", and its makers have not run it there",
			"read docs/platforms.md before you trust it")
	}
	if _, err := hosttool.FindMke2fs(); err != nil {
		c.addError(Fail, "mke2fs", err, "")
	}
	if runtime.GOOS != "linux" {
		return
	}
	c.checkKernel(root)
	c.checkQEMU(ctx)
	c.checkCloudHypervisor(ctx)
	c.checkKVM(in)
	c.checkNesting(root)
	c.checkLandlock(landlockABI(), int(in.Limits.Require.LandlockABI))
	c.checkSeccomp(root)
	c.checkYama(root, os.Geteuid() == 0)
	if trial.err == nil {
		c.checkLayer("namespaces", trial.NoNamespaces, in.Limits.Requires(limits.Namespaces), namespacesRemedy(root))
		c.checkLayer("cgroups", trial.NoCgroup, in.Limits.Requires(limits.Cgroups), cgroup.Remedy)
	}
}

func findQEMU() (string, error) {
	installation, _ := install.Find() // If this fails, so does the trial of a jail, which says what is missing.
	return hypervisor.FindQEMU(installation.GuestArchitecture(), nil)
}

// qemuVersion returns the line in which QEMU states its version.
func qemuVersion(ctx context.Context) (string, error) {
	qemu, err := findQEMU()
	if err != nil {
		return "", err
	}
	output, err := exec.CommandContext(ctx, qemu, "--version").Output()
	line, _, _ := strings.Cut(string(output), "\n")
	return line, err
}

func (c *checker) checkQEMU(ctx context.Context) {
	version, err := qemuVersion(ctx)
	switch {
	case err != nil:
		c.addError(Fail, "qemu", err, "install QEMU again")
	case parseRelease(version).before(release{7, 2, 0}):
		c.add(Fail, "qemu", version, "install QEMU 7.2 or later")
	default:
		c.ok("qemu", version)
	}
}

// checkCloudHypervisor says nothing if it is not installed, since it is optional.
func (c *checker) checkCloudHypervisor(ctx context.Context) {
	_, version, err := hypervisor.FindCloudHypervisor(ctx, nil)
	if err == nil {
		c.ok("cloud-hypervisor", "version "+version)
	} else if !errors.Is(err, hosttool.ErrNotInstalled) {
		c.addError(Warn, "cloud-hypervisor", err, "remove it, or mend $"+hypervisor.CloudHypervisorVariable)
	}
}

func (c *checker) checkKVM(in Input) {
	cause, remedy := hypervisor.KVMProblem(in.Home)
	switch {
	case cause == "":
		c.ok("kvm", "/dev/kvm opens, and the CPU has hardware virtualization")
	case in.Limits.Defaults().Accel == "kvm":
		c.add(Fail, "kvm", cause+", and "+limits.Path+" allows no emulation", remedy)
	default:
		const effect = ", so guests are emulated, which is slow and which QEMU does not defend as it does KVM"
		c.add(Warn, "kvm", cause+effect, remedy)
	}
}

// checkLayer reports on one optional layer of the jails. whyMissing is empty if the trial had it.
func (c *checker) checkLayer(name, whyMissing string, required bool, remedy string) {
	switch {
	case whyMissing == "":
		c.ok(name, "a jail was made with them")
	case required:
		c.add(Fail, name, whyMissing+", and "+limits.Path+" requires them", remedy)
	default:
		c.add(Warn, name, whyMissing+"; seccomp and Landlock still hold", remedy)
	}
}
