package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const trustVersion = 1

// A trust is what the user has agreed to in one project's file.
type trust struct {
	Version int      `json:"version"`
	Project string   `json:"project"`
	Lines   []string `json:"lines"`
}

func (h *Home) trustPath(project string) string {
	return filepath.Join(h.trusted(), fmt.Sprintf("%x.json", sha256.Sum256([]byte(project))))
}

// Trusted returns the lines that SetTrusted stored, if any.
func (h *Home) Trusted(project string) ([]string, error) {
	t, err := Load[trust](h.trustPath(project), trustVersion)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return t.Lines, err
}

// SetTrusted replaces what the user has agreed to.
func (h *Home) SetTrusted(project string, lines []string) error {
	if err := os.MkdirAll(h.trusted(), 0o700); err != nil {
		return err
	}
	return Save(h, h.trustPath(project), trust{trustVersion, project, lines})
}
