package store

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"quoll/cli/internal/config"
)

const decisionPrefix = "applied" + nameSeparator

// A Decision is the commit record of an apply. It is an empty file, and creating it is the one step at which the apply
// takes effect in all of a VM's clones and shares. It is needed while the apply journal of any of them names it.
type Decision struct {
	// Name is the VM's name, and ID stands for the apply.
	Name, ID string
	home     *Home
}

// NewDecision returns a decision with a new id, which has not been made.
func (h *Home) NewDecision(name string) Decision { return h.Decision(name, rand.Text()) }

// Decision returns the decision that an apply journal names.
func (h *Home) Decision(name, id string) Decision { return Decision{Name: name, ID: id, home: h} }

// Decisions lists the decisions that have been made and not forgotten.
func (h *Home) Decisions() []Decision {
	entries, _ := os.ReadDir(h.data) // Open has made the directory.
	var decisions []Decision
	for _, entry := range entries {
		rest, isDecision := strings.CutPrefix(entry.Name(), decisionPrefix)
		name, id, _ := strings.Cut(rest, nameSeparator)
		if isDecision && config.CheckVMName(name) == nil {
			decisions = append(decisions, h.Decision(name, id))
		}
	}
	return decisions
}

func (d Decision) path() string {
	return filepath.Join(d.home.data, decisionPrefix+d.Name+nameSeparator+d.ID)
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

// Forget removes the record. Call it once no apply journal names the decision.
func (d Decision) Forget() error { return os.RemoveAll(d.path()) }
