package store

import (
	"errors"
	"net/netip"
	"os"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/atomicfile"
	"quoll/schemas/control"
)

const (
	runStateVersion = 1
	runStateName    = "session.json"
)

// A RunState is what a VM runs with: what its last start took from the host, and the changes made since.
// It means nothing once the VM has stopped.
type RunState struct {
	Version int `json:"version"`

	// Protocol is the control.ProtocolVersion of the build that started the VM. Package client checks it.
	Protocol uint16 `json:"protocol"`

	Proxies []netip.AddrPort `json:"proxies"`

	// Ports are the published ports, as they were bound.
	Ports []config.Port `json:"ports"`

	// CallersSecrets are the secrets whose values came from the starting command's environment.
	CallersSecrets []string `json:"callers_secrets"`

	// Settings are the settings in force. They are nil if the VM has never been started.
	Settings *config.Spec `json:"settings"`

	// Sockets has, for each of the supervisor's socket numbers, the port that it serves, as that was asked for.
	// A free number has the zero Port.
	Sockets []config.Port `json:"sockets"`

	// Certificates are those that the guest is to trust. The VM's own CAs among them vouch for the Vouched origins.
	Certificates string   `json:"certificates"`
	Vouched      []string `json:"vouched"`

	// Hypervisor is the path of the hypervisor's program, and Files are the files that it was given.
	Hypervisor string   `json:"hypervisor"`
	Files      []string `json:"files"`

	// Warm says that the guest was restored from a template.
	Warm bool `json:"warm"`
}

// RunState reads the VM's run state. That of a VM which has never been started is empty.
func (v VM) RunState() (RunState, error) {
	state, err := Load[RunState](v.path(runStateName), runStateVersion)
	if errors.Is(err, os.ErrNotExist) {
		return RunState{}, nil
	}
	return state, err
}

// SetRunState replaces the VM's run state, and marks it with this build's protocol. The caller is starting the VM, or
// holds the update lock and has been called by client.IfRunning, which refuses a VM with another protocol.
//
// No VM runs on after a power cut, so the file is not synced.
func (v VM) SetRunState(state RunState) error {
	state.Version = runStateVersion
	state.Protocol = control.ProtocolVersion

	scratch, err := v.home.files.NewScratch()
	if err != nil {
		return err
	}
	defer scratch.Discard()
	file, err := os.OpenFile(scratch.Path("new"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	err = atomicfile.Encode(file, state)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), v.path(runStateName))
}
