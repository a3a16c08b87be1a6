// Package cloud runs the guest in Cloud Hypervisor, which is given its whole machine as arguments and then only listened to.
package cloud

import (
	"encoding/json"
	"fmt"
	"io"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// maxEvents bounds all that it may say. One run has a few dozen events, and one more for each reset of a device.
const maxEvents = 16 << 20

// Cloud is a hypervisor.Hypervisor.
type Cloud struct {
	Machine settings.Vmmd
	Spawn   hypervisor.Spawn
	// vmmd's ends of those two links.
	Monitor io.Reader
	Agent   io.ReadWriteCloser
}

// Boot implements hypervisor.Hypervisor.
func (c Cloud) Boot() (io.ReadWriteCloser, error) { return c.Agent, c.Spawn(arguments(c.Machine)) }

// arguments names no socket that exists. The supervisor answers "vhost" and "wire_PORT".
func arguments(machine settings.Vmmd) []string {
	path := func(fd int32) string { return fmt.Sprint("/proc/self/fd/", fd) }
	args := []string{
		"--kernel", path(hypervisor.Descriptor(machine, "kernel")), "--initramfs", path(hypervisor.Descriptor(machine, "initramfs")),
		"--cmdline", hypervisor.KernelArgs(hypervisor.SerialConsole(machine.Architecture)) + " " + agentwire.VsockArgument,
		"--cpus", fmt.Sprintf("boot=%d,nested=off", machine.CPUs), "--memory", fmt.Sprintf("size=%dM,shared=on", machine.MemoryMiB),
		"--net", "vhost_user=true,socket=vhost,vhost_mode=client,num_queues=2,offload_tso=off,offload_ufo=off,offload_csum=off,mac=" + guestnet.GuestMAC,
		"--vsock", "cid=3,socket=wire", "--balloon", "size=0,free_page_reporting=on", "--serial", "tty", "--console", "off",
		"--event-monitor", fmt.Sprint("fd=", hypervisor.Descriptor(machine, "monitor")), "--seccomp", "true", "--disk",
	}
	for _, disk := range hypervisor.Disks(machine) {
		args = append(args, fmt.Sprintf("path=%s,image_type=raw,serial=%s,sparse=%t,readonly=%t", path(disk.Descriptor), disk.Serial, !disk.ReadOnly, disk.ReadOnly))
	}
	return args
}

// Wait implements hypervisor.Hypervisor. After a reset it would boot the guest again, but vmmd ends first.
func (c Cloud) Wait() hypervisor.End {
	booted := false
	for events := json.NewDecoder(io.LimitReader(c.Monitor, maxEvents)); ; {
		var e struct{ Source, Event string }
		switch err := events.Decode(&e); {
		case err != nil:
			return hypervisor.Vanished
		case e.Source == "vm" && e.Event == "booted":
			booted = true
		case e.Source == "vm" && e.Event == "rebooting":
			return hypervisor.Reset
		case e.Source == "vm" && e.Event == "shutdown" && booted:
			return hypervisor.PoweredOff
		}
	}
}
