package port

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// No disk has a driver until it is needed. So a guest that is saved as a template knows nothing of
// the disks that it had, and finds those of whichever VM it is restored in.

const (
	bus        = "/sys/bus/virtio"
	diskDriver = bus + "/drivers/virtio_blk"
	diskKind   = "0x0002"
)

// WithoutDisks loads their driver, and leaves it with none.
func WithoutDisks(load func() error) error {
	return errors.Join(os.WriteFile(bus+"/drivers_autoprobe", []byte("0"), 0), load(), os.WriteFile(bus+"/drivers_autoprobe", []byte("1"), 0))
}

// StopDisks is for a kernel that has that driver built in.
func StopDisks() (err error) {
	for _, name := range list(diskDriver) {
		if strings.HasPrefix(name, "virtio") {
			err = errors.Join(err, os.WriteFile(diskDriver+"/unbind", []byte(name), 0))
		}
	}
	return err
}

func startNextDisk() bool {
	devices := list(bus + "/devices")
	slices.SortStableFunc(devices, func(a, b string) int { return len(a) - len(b) }) // By number.
	return slices.ContainsFunc(devices, func(name string) bool {
		if unix.Access(diskDriver+"/"+name, unix.F_OK) == nil {
			return false
		}
		kind, _ := os.ReadFile(bus + "/devices/" + name + "/device")
		return strings.TrimSpace(string(kind)) == diskKind && os.WriteFile(diskDriver+"/bind", []byte(name), 0) == nil
	})
}
