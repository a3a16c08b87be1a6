package port

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// No disk has a driver until it is needed. So a guest that is saved as a template knows nothing of
// the disks that it has not mounted, and finds those of whichever VM it is restored in.

const (
	virtioBus  = "/sys/bus/virtio"
	diskDriver = virtioBus + "/drivers/virtio_blk"

	// diskDeviceID is how virtio identifies a block device.
	diskDeviceID = "0x0002"
)

// WithoutProbing calls load, which loads the disks' driver, and keeps that driver from binding to any disk.
func WithoutProbing(load func() error) error {
	const autoprobe = virtioBus + "/drivers_autoprobe"
	if err := os.WriteFile(autoprobe, []byte("0"), 0); err != nil {
		return err
	}
	loadErr := load()
	restoreErr := os.WriteFile(autoprobe, []byte("1"), 0)
	return errors.Join(loadErr, restoreErr)
}

// UnbindDisks takes the driver off every disk. It is for a kernel that has the driver built in.
func UnbindDisks() error {
	for _, name := range listDir(diskDriver) {
		if !strings.HasPrefix(name, "virtio") {
			continue
		}
		if err := os.WriteFile(diskDriver+"/unbind", []byte(name), 0); err != nil {
			return err
		}
	}
	return nil
}

// bindNextDisk gives the driver the first disk that it lacks, and reports whether there was one.
func bindNextDisk() bool {
	devices := listDir(virtioBus + "/devices")
	slices.SortStableFunc(devices, func(a, b string) int { return len(a) - len(b) }) // This orders them by number.
	for _, name := range devices {
		isBound := unix.Access(diskDriver+"/"+name, unix.F_OK) == nil
		if isBound || readAttribute(virtioBus+"/devices/"+name+"/device") != diskDeviceID {
			continue
		}
		if err := os.WriteFile(diskDriver+"/bind", []byte(name), 0); err == nil {
			return true
		}
	}
	return false
}
