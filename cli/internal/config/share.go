package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config/setting"
	"quoll/internal/ipc/filewire"
)

// A Share is a folder or a single file of the host's that the guest sees.
type Share struct {
	// Host has no link in it. If it has one at a later start, a guest may have planted it.
	Host  string `json:"host"`
	Guest string `json:"guest"`
	Mode  string `json:"mode"`
	File  bool   `json:"file,omitempty"`
}

// The modes of a share.
const (
	ReadOnly  = "ro"
	ReadWrite = "rw"
	// Review puts the guest's changes in a layer over the folder, until the user applies them.
	Review = "review"
	// Tmp is Review with a layer that is thrown away.
	Tmp = "tmp"
	// Clone gives the guest its own clone of a repository, and fsd serves nothing.
	Clone = "clone"
)

var shareMeanings = map[string]string{
	ReadOnly:  "it can read this folder, and not change it",
	ReadWrite: "it can read and change this folder",
	Review:    "it can read this folder, and its changes wait for your review",
	Tmp:       "it can read this folder, and its changes are thrown away",
	Clone:     "it gets a clone of this repository, with all its history",
}

func shareMeaning(item setting.Item) string {
	return shareMeanings[item.Value[strings.LastIndex(item.Value, ":")+1:]]
}

// String returns the share in the form that --share takes.
func (s Share) String() string { return s.Host + ":" + s.Guest + ":" + s.Mode }

// Writable reports whether the guest may change the host's folder.
func (s Share) Writable() bool { return s.Mode == ReadWrite }

// Live reports whether it is a writable folder, which has a layer for its held files and a history.
func (s Share) Live() bool { return s.Writable() && !s.File }

// Layered reports whether the guest's changes go to a layer over the folder.
func (s Share) Layered() bool { return s.Mode == Review || s.Mode == Tmp }

// Holds reports whether the guest's changes wait for the user to apply them.
func (s Share) Holds() bool { return s.Mode == Review || s.Mode == Clone }

// Key names a clone on the guest's disk, and a clone or a history in the host's state.
func (s Share) Key() string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(s.Host+"\x00"+s.Guest))) }

// Globs returns the typed globs. For each that starts with the share's path on either side, it adds one
// that starts at the share's root.
func (s Share) Globs(typed []string) []string {
	var globs []string
	for _, glob := range typed {
		globs = append(globs, glob)
		for _, root := range []string{s.Host, s.Guest} {
			if rest, inside := strings.CutPrefix(glob, root+"/"); inside && rest != "" {
				globs = append(globs, "/"+rest)
			}
		}
	}
	return globs
}

// Clones returns the shares in clone mode.
func (s Spec) Clones() []Share {
	return slices.DeleteFunc(slices.Clone(s.Shares), func(share Share) bool { return share.Mode != Clone })
}

// Served returns the shares that fsd serves, which is all but the clones. The single files come last.
func (s Spec) Served() []Share {
	var folders, files []Share
	for _, share := range s.Shares {
		if share.File {
			files = append(files, share)
		} else if share.Mode != Clone {
			folders = append(folders, share)
		}
	}
	return append(folders, files...)
}

// LiveShares returns the writable folders.
func (s Spec) LiveShares() []Share {
	return slices.DeleteFunc(slices.Clone(s.Shares), func(share Share) bool { return !share.Live() })
}

// DefaultUndoBytes is what one checkpoint of a live share may hold, unless --undo-size says otherwise.
const DefaultUndoBytes = 10 << 30

// undoOff stands for --undo-size 0, since a setting that is zero is unset.
const undoOff = -1

// UndoLimit is zero if undo is off.
func (s Spec) UndoLimit() int64 { return undoLimit(s.UndoBytes) }

func undoLimit(size int64) int64 { return max(cmp.Or(size, DefaultUndoBytes), 0) }

func coversUndoSize(most, size int64) bool { return undoLimit(size) <= undoLimit(most) }

func parseUndoSize(text string) (int64, error) {
	if text == "0" {
		return undoOff, nil
	}
	size, err := parseSize(text, 1<<20, 8<<40)
	if err != nil {
		return 0, fmt.Errorf("%w; 0 turns undo off", err)
	}
	return size, nil
}

func formatUndoSize(size int64) string {
	if size == undoOff {
		return "0"
	}
	return Size(undoLimit(size))
}

// WritableFolders returns the host's folders that the guest can write.
func (s Spec) WritableFolders() []string {
	var folders []string
	for _, share := range s.Shares {
		if share.Writable() {
			folders = append(folders, share.Host)
		}
	}
	return folders
}

// GuestPath returns where the guest sees a host folder whose path has no link in it.
func (s Spec) GuestPath(host string) (guest string, shared bool) {
	closest := -1
	for _, share := range s.Shares {
		if rest, inside := Within(share.Host, host); inside && len(share.Host) > closest {
			guest = filepath.Join(share.Guest, rest)
			closest = len(share.Host)
		}
	}
	return guest, closest >= 0
}

// Within reports whether path is folder or lies under it, and returns the rest of it.
func Within(folder, path string) (string, bool) {
	rest, err := filepath.Rel(folder, path)
	return rest, err == nil && filepath.IsLocal(rest)
}

// InPlace shares a folder, whose path has no link in it, at the same path.
func InPlace(folder, mode string) (Share, error) {
	if isReserved(folder) {
		return Share{}, fmt.Errorf("the guest needs %s for itself", folder)
	}
	return Share{Host: folder, Guest: folder, Mode: mode}, nil
}

// isReserved reports whether nothing may be mounted at a clean path in the guest.
func isReserved(guest string) bool {
	top, _, _ := strings.Cut(guest[1:], "/")
	return top == "" || top == "proc" || top == "sys" || guest == "/dev"
}

func parseShare(layer setting.Layer, text string) (Share, error) {
	share := Share{Mode: ReadOnly}
	host := text
	if i := strings.LastIndex(host, ":"); i >= 0 {
		if mode := strings.ToLower(host[i+1:]); shareMeanings[mode] != "" {
			share.Mode = mode
			host = host[:i]
		}
	}
	if i := strings.Index(host, ":/"); i >= 0 {
		share.Guest = path.Clean(host[i+1:])
		host = host[:i]
	}
	host, err := layer.HostPath(host)
	if err != nil {
		return share, err
	}
	info, err := os.Stat(host)
	switch {
	case err != nil && strings.Contains(host, ":") || strings.Contains(share.Guest, ":"):
		const syntax = "HOST[:GUEST][:ro|rw|review|tmp|clone]"
		return share, fmt.Errorf("cannot read %q: write %s, where GUEST starts with /", text, syntax)
	case err != nil:
		return share, fmt.Errorf("cannot share %s: %w; make the folder or file first", host, errors.Unwrap(err))
	case !info.IsDir() && !info.Mode().IsRegular():
		return share, fmt.Errorf("%s is neither a folder nor a regular file, so it cannot be shared", host)
	case !info.IsDir() && share.Mode != ReadOnly && share.Mode != ReadWrite:
		return share, fmt.Errorf("a single file can be shared only as ro or rw; for %s, share the folder that holds %s",
			share.Mode, host)
	case share.Guest == "":
		share.Guest = host
	}
	if isReserved(share.Guest) {
		return share, fmt.Errorf("the guest needs %s for itself; choose another place, as in %s:/work",
			share.Guest, host)
	}
	share.File = !info.IsDir()
	share.Host, err = filepath.EvalSymlinks(host)
	return share, err
}

// matches takes either side's path, or the share as it was given. The host's folder may have gone.
func (s Share) matches(text string) bool {
	typed, err := parseShare(setting.Layer{}, text)
	if err == nil && strings.Contains(text, ":/") {
		return typed.Host == s.Host && typed.Guest == s.Guest
	}
	if err == nil && typed.Host == s.Host {
		return true
	}
	first, _, _ := strings.Cut(text, ":")
	host, _ := setting.Layer{}.HostPath(first) // An empty one matches nothing.
	return filepath.Clean(host) == s.Host || path.Clean(first) == s.Guest
}

func (s Spec) checkShares() error {
	if len(s.Shares) > filewire.MaxShares {
		return fmt.Errorf("a VM can have at most %d shares; share a folder that holds several", filewire.MaxShares)
	}
	for i, a := range s.Shares {
		for j, b := range s.Shares {
			if i < j && a.Guest == b.Guest {
				return fmt.Errorf("%s and %s are both shared at %s; give each its own place, as HOST:GUEST",
					a.Host, b.Host, a.Guest)
			}
			if _, inside := Within(a.Host, b.Host); inside && a.Writable() && !b.Writable() {
				return fmt.Errorf("%s cannot be read-only, in review or a clone: "+
					"the guest can change it through the writable share of %s", b.Host, a.Host)
			}
		}
	}
	return nil
}
