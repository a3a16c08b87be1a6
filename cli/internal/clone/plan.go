package clone

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/staging"
	"quoll/internal/git"
	"quoll/internal/policy/paths"
)

// A Selection is some paths from the clone's top, each with all under it. A nil one is the whole of the work, with its commits.
type Selection []string

func (s Selection) covers(name string) bool {
	return s == nil || slices.ContainsFunc(s, func(top string) bool { return top == "." || strings.HasPrefix(name+"/", top+"/") })
}

// A Conflict is why a path cannot be applied.
type Conflict struct{ Path, Reason string }

const reasonUnseenFile = "it would overwrite a file of yours that never went in"

// A step is what an apply would do to one of the user's repositories.
type step struct {
	repository *repository
	sides
	merged
	// changes are the differences between the user's working tree and what it becomes.
	changes []git.Change
	// writes are those of them that are files, and are not on the disk already. found has what each replaces there.
	writes []git.Change
	found  map[string]*staging.ID
}

// A plan is what an apply would do. With any conflict, it does nothing.
type plan struct {
	steps     []*step
	conflicts []Conflict
	// hostBranch is the one that the user is on, and dirty says that they have uncommitted changes.
	hostBranch string
	dirty      bool
}

// plan merges a checkpoint with the user's repository as it is now. It changes nothing there.
func (c *Clone) plan(work git.States, only Selection) (*plan, error) {
	host, err := c.survey()
	if err != nil {
		return nil, err
	}
	p := &plan{hostBranch: host.states[0].Branch}
	for _, base := range c.latest.Base {
		agent, exists := work.At(base.Path)
		if !exists || agent.Head == base.Head && agent.Work == base.Work {
			continue
		}
		if agent, err = c.narrow(base, agent, only); err != nil {
			return nil, err
		}
		r := host.repositories[base.Path]
		if r == nil {
			p.conflicts = append(p.conflicts, Conflict{base.Path, "you no longer have this submodule checked out"})
			continue
		}
		s := &step{repository: r, sides: sides{base: base, agent: agent, twin: c.twinOf(base), identity: r.identity()}}
		s.host, _ = host.states.At(base.Path)
		s.message = fmt.Sprintf("Merge branch '%s'", branchText(c.branchName()))
		conflicts, err := c.planStep(s)
		if err != nil {
			return nil, err
		}
		for _, conflict := range conflicts {
			p.conflicts = append(p.conflicts, Conflict{path.Join(base.Path, conflict.Path), conflict.Reason})
		}
		p.steps = append(p.steps, s)
	}
	if len(p.conflicts) == 0 {
		return p, nil
	}
	committed, err := c.work.treeOf(host.states[0].Head)
	p.dirty = committed != host.states[0].Work
	return p, err
}

// narrow returns the agent's state with only the selected changes of its working tree, and none of its commits.
func (c *Clone) narrow(base, agent git.State, only Selection) (git.State, error) {
	w, err := c.workspace()
	if err != nil || only == nil {
		return agent, err
	}
	agent.Head, agent.Index = base.Head, base.Index
	agent.Work, err = w.take(base.Work, agent.Work, func(change git.Change) bool { return only.covers(path.Join(base.Path, change.Path)) })
	return agent, err
}

func (c *Clone) planStep(s *step) (conflicts []Conflict, err error) {
	if s.merged, err = c.work.merge(s.sides); err != nil {
		return nil, err
	}
	for _, name := range s.conflicts {
		conflicts = append(conflicts, Conflict{name, "you have both changed it"})
	}
	switch {
	case len(conflicts) > 0:
		return conflicts, nil
	case s.head != s.host.Head && s.host.Busy:
		return []Conflict{{".", "you are in the middle of a merge or a rebase"}}, nil
	case s.head != s.host.Head && s.agent.Busy:
		return []Conflict{{".", "the agent is in the middle of a merge or a rebase"}}, nil
	}
	if s.changes, err = c.work.Changes(s.host.Work, s.work); err != nil {
		return nil, err
	}
	for _, change := range s.changes {
		// The jailed git has seen to this, but the files are moved outside any jail.
		if !isInWorkingTree(change.Path) {
			return nil, fmt.Errorf("the merge has a file named %q", change.Path)
		}
	}
	return c.checkDisk(s)
}

func isInWorkingTree(name string) bool {
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part == "." || part == ".." || paths.Fold(part) == ".git"
	})
}

// checkDisk finds the files that would be overwritten though the snapshot does not have them as they are.
func (c *Clone) checkDisk(s *step) (conflicts []Conflict, _ error) {
	r := s.repository
	known, removed := git.Entries{}, map[string]bool{}
	for _, change := range s.changes {
		known[change.Path] = change.Old
		removed[change.Path] = change.Old.IsFile() && !change.New.IsFile()
	}
	// A file's identity is taken before it is read, so an edit made meanwhile is noticed when it is moved.
	s.found = map[string]*staging.ID{}
	var present []string
	for _, change := range s.changes {
		if r.HasFile(change.Path) {
			s.found[change.Path], present = staging.Identify(filepath.Join(r.Top, change.Path)), append(present, change.Path)
		}
	}
	objects, err := c.hostObjects()
	if err != nil {
		return nil, err
	}
	onDisk, err := r.writingTo(objects).Hash(filepath.Join(c.scratch, "index"), present, known)
	if err != nil {
		return nil, err
	}
	for _, change := range s.changes {
		actual, exists := onDisk[change.Path]
		if !change.Old.IsFile() && !change.New.IsFile() && !exists || exists && actual == change.New || !exists && !change.New.IsFile() {
			continue
		}
		obstacle := r.Obstacle(change.Path)
		switch {
		case exists && !change.Old.IsFile():
			conflicts = append(conflicts, Conflict{change.Path, reasonUnseenFile})
		case exists && actual != change.Old:
			conflicts = append(conflicts, Conflict{change.Path, "it would overwrite changes of yours that never went in"})
		case obstacle != "" && !removed[obstacle]:
			conflicts = append(conflicts, Conflict{change.Path, "your " + obstacle + " is not a directory"})
		case !exists && obstacle == "" && holdsMore(r.Top, change.Path, removed):
			conflicts = append(conflicts, Conflict{change.Path, "it would replace a directory that holds files of yours"})
		default:
			s.writes = append(s.writes, change)
		}
	}
	return conflicts, nil
}

// holdsMore reports whether anything but directories would be left at or under a path after some removals.
func holdsMore(top, name string, removed map[string]bool) bool {
	errFound := errors.New("found")
	err := fs.WalkDir(os.DirFS(top), name, func(inner string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !removed[inner] {
			return errFound
		}
		return nil
	})
	return errors.Is(err, errFound)
}
