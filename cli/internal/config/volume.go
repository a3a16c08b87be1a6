package config

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"quoll/internal/hint"
)

// maxVolumes is what the hypervisors have places for, beside their other devices.
const maxVolumes = 16

// A Volume is a named disk, and where the guest sees it.
type Volume struct {
	Name     string `json:"name"`
	Guest    string `json:"guest"`
	ReadOnly bool   `json:"read_only"`
}

// String returns the volume in the form that --volume takes.
func (v Volume) String() string {
	if v.ReadOnly {
		return v.Name + ":" + v.Guest + ":ro"
	}
	return v.Name + ":" + v.Guest
}

func parseVolume(text string) (Volume, error) {
	text, readOnly := strings.CutSuffix(strings.TrimSuffix(strings.TrimSpace(text), ":rw"), ":ro")
	name, guest, _ := strings.Cut(text, ":")
	if strings.Contains(name, "/") || strings.HasPrefix(name, ".") || name == "~" {
		return Volume{}, hint.New("a volume has a name, not a path", "share a folder with --share HOST[:GUEST][:rw]")
	}
	if !path.IsAbs(guest) || strings.Contains(guest, ":") {
		return Volume{}, fmt.Errorf("cannot read %q: write NAME:GUEST[:ro], where GUEST starts with /", text)
	}
	guest = path.Clean(guest)
	if isReserved(guest) || guest == "/run" {
		return Volume{}, fmt.Errorf("the guest needs %s for itself; choose another place", guest)
	}
	return Volume{Name: name, Guest: guest, ReadOnly: readOnly}, CheckVolumeName(name)
}

// matches takes the volume's name, or its place in the guest.
func (v Volume) matches(text string) bool {
	name, _, _ := strings.Cut(text, ":")
	return name == v.Name || path.Clean(text) == v.Guest
}

func (s Spec) checkVolumes() error {
	if len(s.Volumes)+len(s.Tools) > maxVolumes {
		return fmt.Errorf("a VM can have at most %d volumes", maxVolumes-len(s.Tools))
	}
	var names, places []string
	for _, share := range s.Shares {
		places = append(places, share.Guest)
	}
	for _, v := range s.Volumes {
		if slices.Contains(names, v.Name) {
			return fmt.Errorf("the volume %s is attached twice; give it one place", v.Name)
		}
		if slices.Contains(places, v.Guest) {
			return fmt.Errorf("the volume %s and another mount are both at %s; give each its own place",
				v.Name, v.Guest)
		}
		names = append(names, v.Name)
		places = append(places, v.Guest)
	}
	return nil
}

// WritesVolume reports whether any volume is attached for writing.
func (s Spec) WritesVolume() bool {
	return slices.ContainsFunc(s.Volumes, func(v Volume) bool { return !v.ReadOnly })
}
