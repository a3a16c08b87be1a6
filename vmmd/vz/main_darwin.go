// Command vz is vmmd for macOS, where Virtualization.framework runs the guest. It is a module of its
// own, because only a Mac can compile its library. It does not trust the guest.
package main

import (
	"errors"
	"io"
	"os"

	"github.com/Code-Hex/vz/v3"

	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/settings"
	"quoll/vmmd/internal/hypervisor"
	"quoll/vmmd/internal/serve"
	"quoll/vmmd/internal/vsock"
)

// attached keeps open the files whose descriptors the framework has. The library does not copy them.
var attached []*os.File

func main() { serve.Main(newHypervisor) }

// A driver is the hypervisor.Hypervisor for the framework. The guest ends when this process does.
type driver struct {
	*vz.VirtualMachine
	host serve.Host
}

func newHypervisor(config settings.Vmmd, host serve.Host) (hypervisor.Hypervisor, io.Reader, error) {
	console, consoleInput, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	nic := link.InheritedFile("nic")
	attached = []*os.File{nic, consoleInput}
	configuration, err := configure(config, nic, consoleInput)
	if err != nil {
		return nil, nil, err
	}
	vm, err := vz.NewVirtualMachine(configuration)
	if err != nil {
		return nil, nil, err
	}
	return driver{VirtualMachine: vm, host: host}, console, nil
}

// Boot starts the guest, and returns when its agent has connected.
func (d driver) Boot() (io.ReadWriteCloser, error) {
	device := d.SocketDevices()[0]
	agentPort, agentErr := device.Listen(agentwire.VsockPort(agentwire.AgentPort))
	filesPort, filesErr := device.Listen(agentwire.VsockPort(agentwire.FilesPort))
	if err := errors.Join(agentErr, filesErr); err != nil {
		return nil, err
	}
	go vsock.Join(filesPort.Accept, d.host.FilesWire)
	if err := d.Start(); err != nil {
		return nil, err
	}
	return vsock.First(agentPort.Accept)
}

// Wait returns when the guest has ended. The framework tells of no reset: it boots the guest again,
// whose new agent is refused, and vmmd ends because the old one has gone.
func (d driver) Wait() hypervisor.End {
	for state := range d.StateChangedNotify() {
		if state == vz.VirtualMachineStateStopped {
			return hypervisor.PoweredOff
		}
		if state == vz.VirtualMachineStateError {
			break
		}
	}
	return hypervisor.Vanished
}
