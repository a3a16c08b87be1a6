// Command vmmd drives one VM's hypervisor, and is the host's end of the guest agent's wire.
// It trusts neither the guest nor, once the guest runs, the hypervisor. On macOS, vz takes its place.
package main

import (
	"fmt"
	"io"

	"quoll/internal/ipc/daemon"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/cloud"
	"quoll/vmmd/internal/hypervisor"
	"quoll/vmmd/internal/qemu"
	"quoll/vmmd/internal/serve"
	"quoll/vmmd/internal/vhostnet"
)

func main() { serve.Main(drive) }

func drive(machine settings.Vmmd, host serve.Host) (hypervisor.Hypervisor, io.Reader, error) {
	monitor, agent, console := link.InheritedSocket("monitor"), link.InheritedSocket("agent"), link.InheritedSocket("console")
	if machine.Hypervisor != settings.QEMU {
		serveNIC(machine)
	}
	switch machine.Hypervisor {
	case settings.QEMU, settings.QEMUVhostUser:
		return qemu.New(machine, host.Spawn, monitor, agent), console, nil
	case settings.CloudHypervisor:
		return cloud.Cloud{Machine: machine, Spawn: host.Spawn, Monitor: monitor, Agent: agent}, console, nil
	}
	return nil, nil, fmt.Errorf("no driver for the hypervisor %q", machine.Hypervisor)
}

// serveNIC ends the VM if the hypervisor breaks vhost-user's rules.
func serveNIC(machine settings.Vmmd) {
	backend := vhostnet.New(link.InheritedSocket("nic"), uint64(machine.MemoryMiB)<<20)
	go func() {
		// The supervisor keeps netd's end, so this is after its death, while the guest shuts down.
		logs.Stderr.Warn("the NIC has stopped", logs.Err(backend.Pump()))
	}()
	go func() {
		if err := daemon.UnlessClosed(backend.Serve(link.InheritedSocket("vhost"))); err != nil {
			logs.Stderr.Exit(err)
		}
	}()
}
