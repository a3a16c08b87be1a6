package store

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/config"
)

// A Decision is an empty file, whose making is the one step at which an apply takes effect in all of a VM's clones and shares.
// It is needed for as long as the journal of any of them names it.
type Decision struct {
	// Name is the VM's.
	Name, ID string
	home     *Home
}

const decisionPrefix = "applied" + cloneSeparator

// NewDecision returns one that has not been made.
func (h *Home) NewDecision(name string) Decision { return h.Decision(name, rand.Text()) }

// Decision returns the one that a journal names.
func (h *Home) Decision(name, id string) Decision { return Decision{name, id, h} }

// Decisions lists those that have been made and not forgotten.
func (h *Home) Decisions() (found []Decision) {
	entries, _ := os.ReadDir(h.data) // Open has made it.
	for _, entry := range entries {
		if rest, ok := strings.CutPrefix(entry.Name(), decisionPrefix); ok {
			name, id, _ := strings.Cut(rest, cloneSeparator)
			if config.CheckVMName(name) == nil {
				found = append(found, h.Decision(name, id))
			}
		}
	}
	return found
}

func (d Decision) path() string {
	return filepath.Join(d.home.data, decisionPrefix+d.Name+cloneSeparator+d.ID)
}

// Make records the decision, so that it outlasts a power cut.
func (d Decision) Make() error {
	if err := d.home.Replace(d.path(), func(*os.File) error { return nil }); err != nil {
		return errors.Join(err, d.Forget())
	}
	return nil
}

// Made reports whether Make has succeeded.
func (d Decision) Made() (bool, error) {
	_, err := os.Stat(d.path())
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Forget is for when no journal names the decision.
func (d Decision) Forget() error { return os.RemoveAll(d.path()) }
