package store

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"

	"quoll/cli/internal/spec"
)

const sessionVersion = 1

// A Session is what a VM's last start took from the host. It means nothing once the VM has stopped.
type Session struct {
	Version int              `json:"version"`
	Proxies []netip.AddrPort `json:"proxies"`
	Ports   []spec.Port      `json:"ports"`

	// CallersSecrets are those whose values came from the caller's variables.
	CallersSecrets []string `json:"callers_secrets"`
}

func (v VM) sessionPath() string { return filepath.Join(v.Folder, "session.json") }

// Session reads what SetSession wrote. A VM that has none took nothing.
func (v VM) Session() (Session, error) {
	session, err := load[Session](v.sessionPath(), sessionVersion)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return session, err
}

// SetSession comes before the supervisor, so nobody reads the file meanwhile. No power cut leaves a VM running, so it is not synced.
func (c *Claim) SetSession(session Session) error {
	file, err := os.OpenFile(c.sessionPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	session.Version = sessionVersion
	return errors.Join(encode(file, session), file.Close())
}
