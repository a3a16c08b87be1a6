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
	"quoll/vmmd/internal/cloudhypervisor"
	"quoll/vmmd/internal/hypervisor"
	"quoll/vmmd/internal/qemu"
	"quoll/vmmd/internal/serve"
	"quoll/vmmd/internal/vhostnet"
)

func main() { serve.Main(newHypervisor) }

func newHypervisor(config settings.Vmmd, host serve.Host) (hypervisor.Hypervisor, io.Reader, error) {
	monitor := link.InheritedSocket("monitor")
	agent := link.InheritedSocket("agent")
	console := link.InheritedSocket("console")
	if config.Hypervisor != settings.QEMU {
		serveNIC(config)
	}
	switch config.Hypervisor {
	case settings.QEMU, settings.QEMUVhostUser:
		return qemu.New(config, host.Spawn, monitor, agent), console, nil
	case settings.CloudHypervisor:
		return cloudhypervisor.Driver{Config: config, Spawn: host.Spawn, Monitor: monitor, Agent: agent}, console, nil
	default:
		return nil, nil, fmt.Errorf("no driver for the hypervisor %q", config.Hypervisor)
	}
}

// serveNIC is the NIC's vhost-user back end. It ends the VM if the hypervisor breaks vhost-user's rules.
func serveNIC(config settings.Vmmd) {
	backend := vhostnet.New(link.InheritedSocket("nic"), uint64(config.MemoryMiB)<<20)
	go func() {
		// The supervisor keeps netd's end, so this returns only after its death, while the guest shuts down.
		err := backend.Pump()
		logs.Stderr.Warn("the NIC has stopped", logs.Err(err))
	}()
	go func() {
		if err := daemon.UnlessClosed(backend.Serve(link.InheritedSocket("vhost"))); err != nil {
			logs.Stderr.Exit(err)
		}
	}()
}
