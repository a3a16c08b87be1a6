package privatedir

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"quoll/internal/policy/paths"
	"quoll/schemas/agent"
)

// This file is for a --private pattern that the user has taken back. The files that it made private would go on
// hiding the host's, and what the guest wrote among them would never reach the host. So they are moved out of the
// share. They may be the only copy of someone's work, so they are not deleted.

// followPatterns compares a share's patterns with those that it was last mounted with.
func (d *Dir) followPatterns(share agent.Share) error {
	record := filepath.Join(Root, "patterns", url.PathEscape(share.Path))
	var previous []string
	if data, err := os.ReadFile(record); err == nil {
		_ = json.Unmarshal(data, &previous) // If a crash has torn it, the files stay where they are.
	}
	if slices.Equal(previous, share.Private) {
		return nil
	}
	wasPrivate, err := paths.ParseGlobs(previous...)
	if err != nil {
		return err
	}
	if err := d.setAside(share.Path, d.findDropped(nil, wasPrivate)); err != nil {
		return fmt.Errorf("cannot move the files that are no longer private out of %s: %w", share.Path, err)
	}
	_ = writePatterns(record, share.Private) // A VM must start on a full disk too. Its next start tries again.
	return nil
}

func writePatterns(record string, patterns []string) error {
	data, err := json.Marshal(patterns)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(record), 0o755); err != nil {
		return err
	}
	return os.WriteFile(record, data, 0o644)
}

// findDropped returns the private entries under a placeholder that wasPrivate covers, and no pattern does now.
func (d *Dir) findDropped(placeholder []string, wasPrivate paths.Globs) [][]string {
	entries, _ := os.ReadDir(d.OnDisk(placeholder)) // The share may never have had a private file.
	var dropped [][]string
	for _, entry := range entries {
		names := append(slices.Clip(placeholder), entry.Name())
		switch {
		case d.private.Cover(names):
		case entry.IsDir() && isPlaceholder(d.OnDisk(names)):
			dropped = append(dropped, d.findDropped(names, wasPrivate)...)
		case wasPrivate.Cover(names):
			dropped = append(dropped, names)
		}
	}
	return dropped
}

// setAside moves entries into a new directory, each under the path that it had in the guest.
func (d *Dir) setAside(sharePath string, entries [][]string) error {
	if len(entries) == 0 {
		return nil
	}
	aside, err := os.MkdirTemp(Root, "set-aside-")
	if err != nil {
		return err
	}
	for _, names := range entries {
		target := filepath.Join(aside, sharePath, filepath.Join(names...))
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		if err := os.Rename(d.OnDisk(names), target); err != nil {
			return err
		}
	}
	return nil
}
