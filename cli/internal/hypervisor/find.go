// Package hypervisor finds the hypervisor's program on the host, and an accelerator that works. It distrusts the
// directories that a guest can write, and takes no program from them.
package hypervisor

import (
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
	"quoll/cli/internal/hosttool"
	"quoll/internal/hint"
	"quoll/schemas/settings"
)

const (
	// CloudHypervisorVariable names Cloud Hypervisor's program, in place of the one in PATH.
	CloudHypervisorVariable = "QUOLL_CLOUD_HYPERVISOR"

	// oldestCloudHypervisor has the fixes for a flaw in reading disk images, and for a use after free in virtio-block.
	oldestCloudHypervisor = 52
)

// Find returns the program that the settings ask for, which for vz is none, and the accelerators that are worth
// trying, as --accel says them. architecture is the guest's.
func Find(ctx context.Context, spec config.Spec, architecture string) (path, accel string, err error) {
	name := spec.ChosenHypervisor()
	foreign := architecture != runtime.GOARCH
	emulates := name == settings.QEMU || name == settings.QEMUVhostUser
	switch {
	case (name == settings.VZ) != (runtime.GOOS == "darwin"):
		return "", "", hint.New(name+" does not run on this host", "use --hypervisor auto")
	case !emulates && (spec.Accel == "tcg" || foreign):
		return "", "", hint.New(name+" cannot emulate", "use --accel auto, or on Linux --hypervisor qemu")
	case foreign && spec.Accel == "kvm":
		return "", "", fmt.Errorf("KVM cannot run this installation's guests, which are %s", architecture)
	case name == settings.VZ:
		return "", settings.VZ, nil
	case name == settings.CloudHypervisor:
		path, _, err = FindCloudHypervisor(ctx, spec.WritableFolders())
		return path, "kvm", err
	}
	path, err = FindQEMU(architecture, spec.WritableFolders())
	if foreign {
		return path, "tcg", err
	}
	return path, spec.Accel, err
}

// FindQEMU returns the QEMU for guests of that architecture.
func FindQEMU(architecture string, projects hosttool.Projects) (string, error) {
	program, debianPackage := "qemu-system-x86_64", "qemu-system-x86"
	if architecture == "arm64" {
		program, debianPackage = "qemu-system-aarch64", "qemu-system-arm"
	}
	return hosttool.Find(program, projects, hosttool.InstallAdvice(debianPackage, "qemu-kvm-core", "qemu-base"))
}

var (
	cloudVersion = regexp.MustCompile(`^cloud-hypervisor v?((\d+)\.\S*)`)
	cloudAdvice  = fmt.Sprintf("put version %d or later in PATH, or name it in $%s",
		oldestCloudHypervisor, CloudHypervisorVariable)
)

// FindCloudHypervisor returns Cloud Hypervisor's path and version, and refuses one that is too old.
func FindCloudHypervisor(ctx context.Context, projects hosttool.Projects) (path, version string, err error) {
	path, err = cloudHypervisorPath(projects)
	if err != nil {
		return "", "", err
	}
	output, err := askVersion(ctx, path)
	match := cloudVersion.FindStringSubmatch(output)
	if match == nil {
		if err == nil {
			err = errors.New("it gives no version")
		}
		return "", "", hint.Wrap(fmt.Errorf("%s is not Cloud Hypervisor: %w", path, err), cloudAdvice)
	}
	version = match[1]
	major, _ := strconv.Atoi(match[2]) // The pattern admits only digits.
	if major < oldestCloudHypervisor {
		return "", "", hint.Wrap(fmt.Errorf("%s is version %s, which lacks security fixes", path, version), cloudAdvice)
	}
	return path, version, nil
}

func cloudHypervisorPath(projects hosttool.Projects) (string, error) {
	named := os.Getenv(CloudHypervisorVariable)
	if named == "" {
		return hosttool.Find("cloud-hypervisor", projects, cloudAdvice)
	}
	path, err := filepath.Abs(named)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// askVersion returns what the program printed, even if it failed.
func askVersion(ctx context.Context, path string) (string, error) {
	command := exec.CommandContext(ctx, path, "--version")
	command.Env = []string{}
	output, err := command.Output()
	return string(output), err
}
