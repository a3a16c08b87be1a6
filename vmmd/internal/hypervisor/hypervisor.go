// Package hypervisor is what vmmd needs of whatever runs the guest. Once the guest runs, that is not trusted.
package hypervisor

import (
	"fmt"
	"io"

	"quoll/internal/ipc/agentwire"
	"quoll/schemas/settings"
)

// A Hypervisor runs one guest, once. It may be a sibling process or a library in this one.
//
// It must give the guest a NIC with no features but MAC and VERSION_1, and a CPU that cannot run
// guests of its own. The guest must end when vmmd does, so there is no method to stop it by force.
type Hypervisor interface {
	// Boot starts the guest and returns the wire to its agent, which may not be listening yet.
	Boot() (io.ReadWriteCloser, error)

	// Wait returns when the guest has ended. It may be called only after a Boot that worked.
	Wait() End
}

// A Saver is a Hypervisor that can make a template of its guest.
type Saver interface {
	// Save copies the guest's state, which comes on the saving link. The guest never runs again.
	Save(to io.Writer, saving io.ReadCloser) error
}

// A Resumer is a Hypervisor that pauses its guest when a disk cannot be written. Wait then returns Paused.
type Resumer interface {
	// Resume tries the write again, and lets the guest go on. Wait must be called again.
	Resume() error
}

// An End is the hypervisor's account of how a guest ended. It only ever goes into a message.
type End int

// The ways a guest can end.
const (
	Vanished End = iota
	PoweredOff
	Reset
	// Paused is not really an end. Only a Resumer reports it.
	Paused
)

// Spawn has the supervisor run the hypervisor's program, in its jail, with these arguments.
type Spawn func(args []string) error

// KernelArgs returns the command line of the guest's kernel. A panic resets the guest at once, and a reset ends it.
func KernelArgs(console string) string {
	const rest = "quiet loglevel=3 panic=-1 reboot=t no_timer_check cryptomgr.notests rcupdate.rcu_expedited=1"
	return "console=" + console + " " + rest
}

// SerialConsole names the first serial port of a guest of that architecture.
func SerialConsole(architecture string) string {
	if architecture == "arm64" {
		return "ttyAMA0"
	}
	return "ttyS0"
}

// A Disk is one of the guest's block devices. The guest finds it by its serial number.
type Disk struct {
	Serial     string
	Descriptor int32
	ReadOnly   bool
}

// Descriptor returns the number at which the hypervisor has a file, or zero if it has none of that name.
func Descriptor(config settings.Vmmd, name string) int32 {
	for _, descriptor := range config.Descriptors {
		if descriptor.Name == name {
			return descriptor.Number
		}
	}
	return 0
}

// ProcPath returns the path by which a hypervisor on Linux opens one of its own descriptors again.
func ProcPath(descriptor int32) string { return fmt.Sprint("/proc/self/fd/", descriptor) }

// Disks lists the guest's disks: its image, its own disk, its kernel's modules, and then its volumes.
func Disks(config settings.Vmmd) []Disk {
	disks := []Disk{
		{Serial: agentwire.ImageSerial, ReadOnly: true},
		{Serial: agentwire.DiskSerial},
		{Serial: agentwire.ModulesSerial, ReadOnly: true},
	}
	for i := range disks {
		disks[i].Descriptor = Descriptor(config, disks[i].Serial)
	}
	// Descriptors that have the same name have consecutive numbers.
	earlier := map[string]int32{}
	for i, readOnly := range config.VolumesReadOnly {
		name := "volume"
		if readOnly && Descriptor(config, "volume-ro") != 0 {
			name = "volume-ro"
		}
		descriptor := Descriptor(config, name) + earlier[name]
		disks = append(disks, Disk{Serial: agentwire.VolumeSerial(i), Descriptor: descriptor, ReadOnly: readOnly})
		earlier[name]++
	}
	return disks
}
