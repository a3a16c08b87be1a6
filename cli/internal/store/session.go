package store

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	"quoll/cli/internal/config"
	"quoll/schemas/control"
)

const sessionVersion = 1

// A Session is what a VM's last start took from the host. It means nothing once the VM has stopped.
type Session struct {
	Version  int              `json:"version"`
	Protocol uint16           `json:"protocol"`
	Proxies  []netip.AddrPort `json:"proxies"`
	Ports    []config.Port    `json:"ports"`

	// CallersSecrets are those whose values came from the caller's variables.
	CallersSecrets []string `json:"callers_secrets"`

	// Settings are those in force. The first release did not store them, nor what follows.
	Settings *config.Spec `json:"settings"`

	// Sockets has the port, as it was asked for, that each of the supervisor's numbers serves. A free one has none.
	Sockets []config.Port `json:"sockets"`

	// Certificates are those that the guest is to trust. The VM's own CAs among them vouch for the Vouched origins.
	Certificates string   `json:"certificates"`
	Vouched      []string `json:"vouched"`

	// Hypervisor is its program, and Files are those that it was given.
	Hypervisor string   `json:"hypervisor"`
	Files      []string `json:"files"`
	// Warm says that the guest was restored from a template.
	Warm bool `json:"warm"`
}

func (v VM) sessionPath() string { return filepath.Join(v.Folder, "session.json") }

// Session reads what SetSession wrote. A VM that has none took nothing.
func (v VM) Session() (Session, error) {
	session, err := Load[Session](v.sessionPath(), sessionVersion)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return session, err
}

// SetSession needs a claim or a turn. No power cut leaves a VM running, so it is not synced.
func (v VM) SetSession(session Session) error {
	folder, err := v.home.scratch()
	if err != nil {
		return err
	}
	defer discard(folder)
	file, err := os.OpenFile(filepath.Join(folder.Name(), "new"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	session.Version = sessionVersion
	session.Protocol = control.ProtocolVersion
	if err := errors.Join(encode(file, session), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), v.sessionPath())
}
