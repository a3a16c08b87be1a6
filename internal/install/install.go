// Package install finds the other parts of Quoll, relative to the quoll command. It trusts the installation.
package install

import (
	"fmt"
	"os"
	"path/filepath"

	"quoll/internal/hint"
	"quoll/internal/kernel"
)

// An Installation is a prefix that `task install` has filled.
type Installation struct{ prefix string }

// At returns the installation under prefix.
func At(prefix string) Installation { return Installation{prefix} }

// Find returns the installation that this program is a part of.
func Find() (Installation, error) {
	program, err := os.Executable()
	if err != nil {
		return Installation{}, err
	}
	program, err = filepath.EvalSymlinks(program)
	if err != nil {
		return Installation{}, err
	}
	i := At(filepath.Dir(filepath.Dir(program)))
	for _, part := range []string{i.Program("supervisor"), i.Kernel()} {
		if _, err := os.Stat(part); err != nil {
			return i, hint.Wrap(fmt.Errorf("a part of Quoll is missing: %w", err),
				"install it whole with `./task install`, and link to bin/quoll instead of copying it")
		}
	}
	return i, nil
}

// Prefix returns the directory that holds it all.
func (i Installation) Prefix() string { return i.prefix }

// Program returns the path of a daemon or helper.
func (i Installation) Program(name string) string {
	return filepath.Join(i.prefix, "libexec/quoll/quoll-"+name)
}

// Kernel returns the path of the guest's kernel.
func (i Installation) Kernel() string { return filepath.Join(i.prefix, "share/quoll/kernel/vmlinux") }

// GuestArchitecture returns that of the guest's kernel. If the kernel cannot be read, the answer is "amd64", and the
// boot fails later with a better message.
func (i Installation) GuestArchitecture() string {
	head := make([]byte, 64)
	if file, err := os.Open(i.Kernel()); err == nil {
		defer file.Close()
		_, _ = file.Read(head)
	}
	return kernel.Architecture(head)
}

// Initramfs returns the path of the archive with the guest's agent and modules.
func (i Installation) Initramfs() string {
	return filepath.Join(i.prefix, "share/quoll/kernel/initramfs")
}

// Modules returns the path of the disk of modules that the guest loads on demand.
func (i Installation) Modules() string {
	return filepath.Join(i.prefix, "share/quoll/kernel/modules.img")
}

// KernelRelease returns the path of a file that names the kernel.
func (i Installation) KernelRelease() string {
	return filepath.Join(i.prefix, "share/quoll/kernel/release")
}

// Command returns the path of the quoll command.
func (i Installation) Command() string { return filepath.Join(i.prefix, "bin/quoll") }

// BaseImage returns the path of the built-in image's disk.
func (i Installation) BaseImage() string { return filepath.Join(i.prefix, "share/quoll/base.img") }
