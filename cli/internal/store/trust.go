package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"quoll/cli/internal/config/setting"
	"quoll/internal/hint"
)

// trustVersion 1 held the sentences that the user was shown. Version 2 holds the settings as data.
const trustVersion = 2

// A trustRecord is what the user has agreed to in one project's file.
type trustRecord struct {
	Version int            `json:"version"`
	Project string         `json:"project"`
	Items   []setting.Item `json:"items"`

	// Sentences are only in version 1.
	Sentences []string `json:"lines,omitempty"`
}

func (h *Home) trustPath(project string) string {
	return filepath.Join(h.trusted(), fmt.Sprintf("%x.json", sha256.Sum256([]byte(project))))
}

// Trusted returns the settings that the user has agreed to in a project's directory, if any.
func (h *Home) Trusted(project string) ([]setting.Item, error) {
	path := h.trustPath(project)
	record, err := Load[trustRecord](path, trustVersion)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if record.Version > 1 {
		return record.Items, nil
	}
	items, err := parseTrustSentences(record.Sentences)
	if err != nil {
		return nil, hint.Wrap(fmt.Errorf("%s is damaged: %w", path, err), "remove it, and run `quoll trust` again")
	}
	return items, nil
}

// SetTrusted replaces what the user has agreed to.
func (h *Home) SetTrusted(project string, items []setting.Item) error {
	if err := os.MkdirAll(h.trusted(), 0o700); err != nil {
		return err
	}
	return Save(h, h.trustPath(project), trustRecord{Version: trustVersion, Project: project, Items: items})
}
