package store

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"quoll/cli/internal/agents"
	"quoll/cli/internal/config"
)

// An Agent is what `quoll agent` remembers of a VM that it made.
type Agent struct {
	Preset  string `json:"preset"`
	Project string `json:"project"`
	// FromFile is the part of the VM's settings that the project's file gave.
	FromFile config.Spec `json:"from_file"`
	// Review says that the VM holds its changes, whatever that file says.
	Review       bool `json:"review"`
	TokenInGuest bool `json:"token_in_guest"`
	// BaseURL is where the user's own settings sent the agent's key when it last started. Empty is the provider.
	BaseURL string `json:"base_url,omitempty"`
}

// fillAPIs holds an agent's VM to its API whichever command starts it, though the record names none.
func (r *Record) fillAPIs() error {
	if r.Agent == nil || len(r.Settings.APIs) > 0 {
		return nil
	}
	preset, err := agents.Presumed(r.Agent.Preset)
	r.Settings.APIs = preset.APIs(r.Settings, r.Agent.TokenInGuest)
	return err
}

// A Seat is held by each `quoll agent` that uses a VM. Its file is not empty while the VM runs only for them.
// Every method needs the VM's turn.
type Seat struct{ file *os.File }

func (v VM) seatPath() string { return filepath.Join(v.Folder, "agents.lock") }

// Attended reports whether any seat is held.
func (v VM) Attended() bool {
	file, err := lock(v.seatPath(), os.O_RDWR, syscall.LOCK_EX, 0)
	_ = file.Close()
	return errors.Is(err, errLocked)
}

// TakeSeat notes too whether the caller is about to start the VM.
func (v VM) TakeSeat(starting bool) (Seat, error) {
	file, err := lock(v.seatPath(), os.O_RDWR|os.O_CREATE, syscall.LOCK_SH, time.Minute)
	if err == nil && starting {
		err = file.Truncate(1)
	}
	return Seat{file}, err
}

// Leave reports whether the VM is now running for nobody.
func (s Seat) Leave() bool {
	defer s.file.Close()
	info, err := s.file.Stat()
	return err == nil && info.Size() > 0 && syscall.Flock(int(s.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil && s.file.Truncate(0) == nil
}
