// Package cloudhypervisor runs the guest in Cloud Hypervisor, which is given its whole configuration as arguments and
// then only listened to. It does not trust what Cloud Hypervisor says.
package cloudhypervisor

import (
	"encoding/json"
	"fmt"
	"io"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
)

// maxEventBytes bounds all that it may say. A run has a few dozen events, and one more for each reset of a device.
const maxEventBytes = 16 << 20

// A Driver is the hypervisor.Hypervisor for Cloud Hypervisor.
type Driver struct {
	Config settings.Vmmd
	Spawn  hypervisor.Spawn

	// Monitor and Agent are vmmd's ends of those two links.
	Monitor io.Reader
	Agent   io.ReadWriteCloser
}

// Boot starts Cloud Hypervisor, which boots the guest at once.
func (d Driver) Boot() (io.ReadWriteCloser, error) { return d.Agent, d.Spawn(arguments(d.Config)) }

// arguments names no socket that exists. The supervisor answers connects to "vhost" and "wire_PORT".
func arguments(config settings.Vmmd) []string {
	const nic = "vhost_user=true,socket=vhost,vhost_mode=client,num_queues=2," +
		"offload_tso=off,offload_ufo=off,offload_csum=off,mac=" + guestnet.GuestMAC
	console := hypervisor.SerialConsole(config.Architecture)
	args := []string{
		"--kernel", hypervisor.ProcPath(hypervisor.Descriptor(config, "kernel")),
		"--initramfs", hypervisor.ProcPath(hypervisor.Descriptor(config, "initramfs")),
		"--cmdline", hypervisor.KernelArgs(console) + " " + agentwire.VsockArgument,
		"--cpus", fmt.Sprintf("boot=%d,nested=off", config.CPUs),
		"--memory", fmt.Sprintf("size=%dM,shared=on", config.MemoryMiB),
		"--net", nic,
		"--vsock", "cid=3,socket=wire",
		"--balloon", "size=0,free_page_reporting=on",
		"--serial", "tty",
		"--console", "off",
		"--event-monitor", fmt.Sprint("fd=", hypervisor.Descriptor(config, "monitor")),
		"--seccomp", "true",
		"--disk",
	}
	for _, disk := range hypervisor.Disks(config) {
		args = append(args, fmt.Sprintf("path=%s,image_type=raw,serial=%s,sparse=%t,readonly=%t",
			hypervisor.ProcPath(disk.Descriptor), disk.Serial, !disk.ReadOnly, disk.ReadOnly))
	}
	return args
}

// Wait reads events until the guest ends. After a reset Cloud Hypervisor would boot it again, but vmmd ends first.
func (d Driver) Wait() hypervisor.End {
	events := json.NewDecoder(io.LimitReader(d.Monitor, maxEventBytes))
	booted := false
	for {
		var event struct{ Source, Event string }
		if err := events.Decode(&event); err != nil {
			return hypervisor.Vanished
		}
		if event.Source != "vm" {
			continue
		}
		switch {
		case event.Event == "booted":
			booted = true
		case event.Event == "rebooting":
			return hypervisor.Reset
		case event.Event == "shutdown" && booted:
			return hypervisor.PoweredOff
		}
	}
}
