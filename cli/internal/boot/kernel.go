package boot

import (
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/store"
	"quoll/cli/internal/store/imagestore"
	"quoll/internal/install"
	"quoll/internal/kernel"
	"quoll/internal/readfile"
)

// maxInitramfs bounds the agent and the drivers, which take a few MiB each.
const maxInitramfs = 512 << 20

// BuiltInRelease returns the release of the kernel that came with the installation.
func BuiltInRelease(i install.Installation) (string, error) {
	release, err := readfile.Regular(i.KernelRelease(), readfile.MaxSystem)
	return strings.TrimSpace(string(release)), err
}

// OwnKernel returns the user's kernel, and whether VMs boot that one. One that was fetched gives way to a newer
// installation's.
func OwnKernel(i install.Installation, home *store.Home) (own imagestore.Kernel, current bool, _ error) {
	own, exists, err := home.Kernel()
	if !exists {
		return own, false, err
	}
	builtIn, err := BuiltInRelease(i)
	return own, own.Pinned || kernel.Newer(own.Release, builtIn), err
}

// kernelPaths are the files of the kernel that a VM boots.
type kernelPaths struct{ image, initramfs, modules string }

func (in Instance) chooseKernel() (kernelPaths, error) {
	own, current, err := OwnKernel(in.Install, in.Home)
	if err != nil {
		return kernelPaths{}, err
	}
	if !current {
		return kernelPaths{in.Install.Kernel(), in.Install.Initramfs(), in.Install.Modules()}, nil
	}
	initramfs, err := in.joinInitramfs(in.Home.DiskPath(own.Drivers))
	return kernelPaths{in.Home.DiskPath(own.Image), initramfs, in.Home.DiskPath(own.Modules)}, err
}

// joinInitramfs puts another kernel's drivers after the installation's agent, and returns the new file's path. The
// file is not private, since under root the hypervisor runs as nobody. Its directory is.
func (in Instance) joinInitramfs(driversPath string) (string, error) {
	agent, err := readfile.Regular(in.Install.Initramfs(), maxInitramfs)
	if err != nil {
		return "", err
	}
	drivers, err := readfile.Regular(driversPath, maxInitramfs)
	if err != nil {
		return "", err
	}
	path := filepath.Join(in.RunLock.Dir, "initramfs")
	if err := os.WriteFile(path, append(agent, drivers...), 0o644); err != nil {
		return "", err
	}
	return path, os.Chmod(path, 0o644) // Whatever the umask is.
}
