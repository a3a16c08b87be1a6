package config

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"quoll/internal/readfile"
	"quoll/internal/tomlfile"
	"quoll/schemas/settings"
)

// ParseHypervisor reads --hypervisor.
var ParseHypervisor = OneOf("auto", settings.QEMU, settings.CloudHypervisor, settings.VZ, settings.QEMUVhostUser)

// ChosenHypervisor settles "auto".
func (s Spec) ChosenHypervisor() string {
	switch {
	case s.Hypervisor != "auto":
		return s.Hypervisor
	case runtime.GOOS == "darwin":
		return settings.VZ
	}
	return settings.QEMU
}

// ReadSettings reads the user's defaults for new VMs, if there are any. None of them can give a guest anything.
func ReadSettings(name string) (Layer, error) {
	data, err := readfile.FileOrPipe(name, readfile.MaxSettings)
	if errors.Is(err, os.ErrNotExist) {
		return Layer{}, nil
	} else if err != nil {
		return Layer{}, err
	}
	own := struct {
		Version    int    `toml:"version"`
		Hypervisor string `toml:"hypervisor"`
	}{Version: fileVersion}
	file, err := tomlfile.Decode(name, data, &own)
	if err != nil {
		return Layer{}, fmt.Errorf("%w\nhint: its one setting is hypervisor; keep others in a file that you name with -f", err)
	} else if err := file.CheckVersion(own.Version, fileVersion); err != nil {
		return Layer{}, err
	}
	return Layer{Hypervisor: own.Hypervisor, file: &file}, nil
}

// PausesOnWriteError reports whether the hypervisor pauses its guest when the host refuses a write to a disk.
func (s Spec) PausesOnWriteError() bool {
	name := s.ChosenHypervisor()
	return name == settings.QEMU || name == settings.QEMUVhostUser
}
