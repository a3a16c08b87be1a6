package store

import (
	"cmp"
	"slices"
	"time"

	"quoll/cli/internal/config"
)

// A version covers a VM's record, and the layout of its disk. A VM has the least that it needs, so
// that only a release which would run it wrongly, or with less care, refuses it.
const firstVMVersion, secondVMVersion, thirdVMVersion, fourthVMVersion, vmVersion = 1, 2, 3, 4, 5

// A Record is what is stored of a VM beside its disk.
type Record struct {
	Version   int       `json:"version"`
	ID        string    `json:"id"`
	Created   time.Time `json:"created"`
	Ephemeral bool      `json:"ephemeral"`

	// ImageDigest names the image's disk, which must never change under the VM's own.
	// It is empty if the VM lasts for one run and uses the installation's base image.
	ImageDigest string `json:"image_digest"`

	// Ancestor is the id of the first VM in a line of forks. The guest may have saved its placeholders.
	Ancestor string `json:"ancestor,omitempty"`
	// How the VM's own command runs.
	CommandFolder   string `json:"command_folder"`
	CommandTerminal bool   `json:"command_terminal"`
	CommandStdin    bool   `json:"command_stdin,omitempty"`

	ImageConfig ImageConfig `json:"image_config,omitzero"`

	Settings config.Spec `json:"settings"`

	// CopyOut are the guest's paths that `run --copy-out` has still to copy. A VM whose copy has failed is kept for them.
	CopyOut []string `json:"copy_out,omitempty"`

	Agent *Agent `json:"agent,omitempty"`
}

// User is who a command runs as unless it says otherwise.
func (r Record) User() string { return cmp.Or(r.Settings.User, r.ImageConfig.User) }

// TakesInput reports whether the VM's own command has a stdin, for whoever attaches to it.
func (r Record) TakesInput() bool { return r.CommandStdin || r.CommandTerminal }

// Args applies Docker's rules to the command and the entrypoint. A kept VM that was given neither runs nothing.
func (r Record) Args() []string {
	switch s, image := r.Settings, r.ImageConfig; {
	case s.Entrypoint != nil && *s.Entrypoint != "":
		return append([]string{*s.Entrypoint}, s.Command...)
	case s.Entrypoint != nil:
		return s.Command
	case len(s.Command) > 0:
		return slices.Concat(image.Entrypoint, s.Command)
	case r.Ephemeral:
		return slices.Concat(image.Entrypoint, image.Command)
	}
	return nil
}

// needs returns the least version for the record.
func (r Record) needs() int {
	switch s := r.Settings; {
	case len(s.APIs) > 0:
		return vmVersion
	case len(s.Clones())+len(s.Withheld)+len(s.Tracked) > 0:
		return fourthVMVersion
	case len(s.Volumes) > 0 || s.Entrypoint != nil || !r.ImageConfig.IsZero():
		return thirdVMVersion
	case len(s.Rules())+len(s.Hide)+len(s.Private) > 0 || slices.ContainsFunc(s.Shares, config.Share.Layered):
		return secondVMVersion
	}
	return firstVMVersion
}
