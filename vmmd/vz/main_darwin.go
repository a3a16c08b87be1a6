// Command vz is vmmd for macOS, where Virtualization.framework runs the guest. It is a module of its
// own, because only a Mac can compile its library.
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

func main() { serve.Main(drive) }

// A machine is a hypervisor.Hypervisor. The framework ends the guest when this process does.
type machine struct {
	*vz.VirtualMachine
	host serve.Host
}

func drive(config settings.Vmmd, host serve.Host) (hypervisor.Hypervisor, io.Reader, error) {
	said, console, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	attached = []*os.File{link.InheritedFile("nic"), console}
	description, err := describe(config, attached[0], console)
	if err != nil {
		return nil, nil, err
	}
	vm, err := vz.NewVirtualMachine(description)
	return machine{vm, host}, said, err
}

// Boot implements hypervisor.Hypervisor.
func (m machine) Boot() (io.ReadWriteCloser, error) {
	device := m.SocketDevices()[0]
	agentPort, agentErr := device.Listen(agentwire.VsockPort(agentwire.AgentPort))
	filesPort, filesErr := device.Listen(agentwire.VsockPort(agentwire.FilesPort))
	if err := errors.Join(agentErr, filesErr); err != nil {
		return nil, err
	}
	go vsock.Join(filesPort.Accept, m.host.FilesWire)
	if err := m.Start(); err != nil {
		return nil, err
	}
	return vsock.First(agentPort.Accept)
}

// Wait implements hypervisor.Hypervisor. The framework tells of no reset: it boots the guest again,
// whose new agent is refused, and vmmd ends because the old one has gone.
func (m machine) Wait() hypervisor.End {
	for state := range m.StateChangedNotify() {
		if state == vz.VirtualMachineStateStopped {
			return hypervisor.PoweredOff
		} else if state == vz.VirtualMachineStateError {
			break
		}
	}
	return hypervisor.Vanished
}
