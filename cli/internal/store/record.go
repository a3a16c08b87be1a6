package store

import (
	"cmp"
	"slices"
	"time"

	"quoll/cli/internal/config"
	"quoll/cli/internal/store/imagestore"
)

// vmVersion covers a VM's record and the layout of its disk. Each version has only added fields, so an older
// record is read as it is.
const vmVersion = 6

// A Record is what is stored of a VM beside its disk.
type Record struct {
	Version   int       `json:"version"`
	ID        string    `json:"id"`
	Created   time.Time `json:"created"`
	Ephemeral bool      `json:"ephemeral"`

	// ImageDigest names the image's disk, which must not change under the VM's own unless FirstImage is set.
	// It is empty if the VM lasts for one run and uses the installation's base image.
	ImageDigest string `json:"image_digest"`

	// FirstImage names the image that the VM was made with, if it has been moved to another since.
	FirstImage string `json:"first_image,omitempty"`

	// Ancestor is the id of the first VM in a line of forks. The guest may have saved its placeholders.
	Ancestor string `json:"ancestor,omitempty"`

	// These say how the VM's own command runs.
	CommandFolder   string `json:"command_folder"`
	CommandTerminal bool   `json:"command_terminal"`
	CommandStdin    bool   `json:"command_stdin,omitempty"`

	ImageConfig imagestore.Config `json:"image_config,omitzero"`

	Settings config.Spec `json:"settings"`

	// CopyOut are the guest's paths that `run --copy-out` has still to copy.
	// A VM whose copy has failed is kept for them.
	CopyOut []string `json:"copy_out,omitempty"`

	// Agent is nil unless `quoll agent` made the VM.
	Agent *Agent `json:"agent,omitempty"`
}

// User returns who a command runs as unless it says otherwise.
func (r Record) User() string { return cmp.Or(r.Settings.User, r.ImageConfig.User) }

// TakesInput reports whether the VM's own command has a stdin, for whoever attaches to it.
func (r Record) TakesInput() bool { return r.CommandStdin || r.CommandTerminal }

// Args applies Docker's rules to the command and the entrypoint. A kept VM that was given neither runs nothing.
func (r Record) Args() []string {
	s := r.Settings
	image := r.ImageConfig
	switch {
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
