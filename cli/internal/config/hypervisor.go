package config

import (
	"runtime"

	"quoll/schemas/settings"
)

var (
	parseHypervisor = OneOf("auto", settings.QEMU, settings.CloudHypervisor, settings.VZ, settings.QEMUVhostUser)
	parseAccel      = OneOf("auto", "kvm", "tcg")
)

// ChosenHypervisor is the VM's hypervisor, with "auto" replaced by this host's default.
func (s Spec) ChosenHypervisor() string { return chooseHypervisor(s.Hypervisor) }

func chooseHypervisor(name string) string {
	switch {
	case name != "auto":
		return name
	case runtime.GOOS == "darwin":
		return settings.VZ
	default:
		return settings.QEMU
	}
}

// PausesOnWriteError reports whether the hypervisor pauses its guest when the host refuses a write to a disk.
func (s Spec) PausesOnWriteError() bool {
	name := s.ChosenHypervisor()
	return name == settings.QEMU || name == settings.QEMUVhostUser
}
