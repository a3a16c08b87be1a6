package config

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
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

func parseVolume(text string) (v Volume, _ error) {
	text, v.ReadOnly = strings.CutSuffix(strings.TrimSuffix(strings.TrimSpace(text), ":rw"), ":ro")
	v.Name, v.Guest, _ = strings.Cut(text, ":")
	if strings.Contains(v.Name, "/") || strings.HasPrefix(v.Name, ".") || v.Name == "~" {
		return v, errors.New("a volume has a name, not a path\nhint: share a folder with --share HOST[:GUEST][:rw]")
	} else if !path.IsAbs(v.Guest) || strings.Contains(v.Guest, ":") {
		return v, fmt.Errorf("cannot read %q: write NAME:GUEST[:ro], where GUEST starts with /", text)
	} else if v.Guest = path.Clean(v.Guest); reserved(v.Guest) || v.Guest == "/run" {
		return v, fmt.Errorf("the guest needs %s for itself; choose another place", v.Guest)
	}
	return v, CheckVolumeName(v.Name)
}

func (s Spec) checkVolumes() error {
	if len(s.Volumes) > maxVolumes {
		return fmt.Errorf("a VM can have at most %d volumes", maxVolumes)
	}
	for i, v := range s.Volumes {
		if slices.ContainsFunc(s.Volumes[:i], func(o Volume) bool { return o.Name == v.Name }) {
			return fmt.Errorf("the volume %s is attached twice; give it one place", v.Name)
		} else if slices.ContainsFunc(s.Volumes[:i], func(o Volume) bool { return o.Guest == v.Guest }) ||
			slices.ContainsFunc(s.Shares, func(o Share) bool { return o.Guest == v.Guest }) {
			return fmt.Errorf("the volume %s and another mount are both at %s; give each its own place", v.Name, v.Guest)
		}
	}
	return nil
}

// WritesVolume reports whether any volume is attached for writing.
func (s Spec) WritesVolume() bool {
	return slices.ContainsFunc(s.Volumes, func(v Volume) bool { return !v.ReadOnly })
}
