package checkpoint

import (
	"fmt"
	"os"
	"slices"
	"time"

	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/store"
	"quoll/internal/git"
)

// Checkpoint is the state of the guest's repositories at one moment, and what that is to be compared with.
type Checkpoint struct {
	Version int        `json:"version"`
	States  git.States `json:"states"`

	// Base is what both sides last had in common: the snapshot that went in, or the work that was applied.
	Base git.States `json:"base"`

	// Twin is the commit that stands for the base's head in the user's repository, if that is another one.
	// Signing a commit as it is applied gives it a new id.
	Twin string `json:"twin,omitempty"`

	// Setups has the setup of each repository in Base, by its path.
	Setups map[string]hostrepo.Setup `json:"setups"`

	// Include is what --include named when the base went in.
	Include []string `json:"include"`
}

// TwinOf returns the twin of one of the base's heads. Only the top repository can have one.
func (c Checkpoint) TwinOf(base git.State) string {
	if base.Path != "" {
		return ""
	}
	return c.Twin
}

func (c Checkpoint) objects() []string {
	return slices.Concat(c.States.Objects(), c.Base.Objects(), []string{c.Twin})
}

// HasWork reports whether a state has commits or changed files beyond its base.
func HasWork(base, state git.State) bool { return state.Head != base.Head || state.Work != base.Work }

func (s *Store) checkpointPath(number int) string {
	return s.Path(checkpointsDir, fmt.Sprint(number, ".json"))
}

// Load reads a checkpoint.
func (s *Store) Load(number int) (Checkpoint, error) {
	return store.Load[Checkpoint](s.checkpointPath(number), Version)
}

// LoadLatest sets Latest to the last checkpoint that the record lists.
func (s *Store) LoadLatest() error {
	latest, err := s.Load(s.Record.Last().Number)
	if err != nil {
		return err
	}
	s.Latest = latest
	return nil
}

// Add writes a checkpoint and commits it. reason is shown in the list of checkpoints.
func (s *Store) Add(c Checkpoint, reason string) error {
	entry, err := s.Write(c, reason)
	if err != nil {
		return err
	}
	return s.Commit(entry)
}

// Write stores a checkpoint's objects and then the checkpoint. It does not count until its entry is committed.
func (s *Store) Write(c Checkpoint, reason string) (Entry, error) {
	entry := Entry{Number: s.Record.nextNumber(), Time: time.Now().UTC(), Reason: reason}
	for _, base := range c.Base {
		state, exists := c.States.At(base.Path)
		if !exists || !HasWork(base, state) {
			continue
		}
		if err := s.countWork(&entry, base, state); err != nil {
			return Entry{}, err
		}
	}
	if err := s.StoreObjects(c.objects()); err != nil {
		return Entry{}, err
	}
	c.Version = Version
	return entry, store.Save(s.Home, s.checkpointPath(entry.Number), c)
}

// countWork adds one repository's commits and changed files to an entry.
func (s *Store) countWork(entry *Entry, base, state git.State) error {
	w, err := s.Workspace()
	if err != nil {
		return err
	}
	commits, err := w.CountCommits(state.Head, base.Head)
	if err != nil {
		return err
	}
	files, err := w.CountFiles(base.Work, state.Work)
	if err != nil {
		return err
	}
	entry.Commits += commits
	entry.Files += files
	return nil
}

// Commit makes a checkpoint that has been written the latest, and saves the record.
func (s *Store) Commit(entry Entry) error {
	latest, err := s.Load(entry.Number)
	if err != nil {
		return err
	}
	s.Latest = latest
	s.Record.Checkpoints = append(s.Record.Checkpoints, entry)
	return s.pruneAndSave(maxUnpinned)
}

// pruneAndSave drops the oldest checkpoints past the limits. Their files go only once the record no longer lists them.
func (s *Store) pruneAndSave(unpinnedLimit int) error {
	dropped := s.Record.prune(unpinnedLimit)
	if err := s.Save(); err != nil {
		return err
	}
	for _, number := range dropped {
		_ = os.Remove(s.checkpointPath(number)) // If it stays, it does no harm, since nothing names it.
	}
	return nil
}
