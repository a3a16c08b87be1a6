package clones

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quoll/internal/git"
	schema "quoll/schemas/clone"
)

// applyStep takes one repository to the state that a step gives. It can be repeated.
func applyStep(c git.Checkout, step schema.Step, mode schema.Mode) error {
	from, to := git.StateOf(step.From), git.StateOf(step.To)
	if mode == schema.Mode_repair && from.Work != "" {
		return nil
	}
	if mode == schema.Mode_force {
		for _, name := range append([]string{"index.lock", "HEAD.lock", "MERGE_MSG"}, git.InProgressFiles...) {
			if err := os.RemoveAll(filepath.Join(c.GitDir, name)); err != nil {
				return err
			}
		}
	}
	if err := configure(c, step.Setup); err != nil {
		return err
	}
	if err := checkOut(c, from, to, mode); err != nil {
		return err
	}
	if mode == schema.Mode_force && c.HasFile(".gitmodules") {
		// A snapshot does not say that the empty directory of a submodule has been removed.
		entries, err := c.List(to.Index)
		if err != nil {
			return err
		}
		c.MakeSubmoduleDirs(entries)
	}
	if err := setRefs(c, from, to); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.GitDir, markerName), []byte(step.Setup.Sparse), 0o644)
}

// checkOut writes the files in which two states differ, and then the index.
func checkOut(c git.Checkout, from, to git.State, mode schema.Mode) error {
	index := filepath.Join(c.GitDir, "quoll-index")
	g, err := c.CopyIndex(index)
	if err != nil {
		return err
	}
	var commands [][]string
	switch {
	case mode == schema.Mode_repair:
		commands = [][]string{{"read-tree", to.Index}}
	case from.Work == "":
		commands = [][]string{{"read-tree", "--reset", "-u", to.Work}}
	default:
		commands = [][]string{{"read-tree", "--reset", from.Work}, {"read-tree", "--reset", "-u", from.Work, to.Work}}
	}
	if mode != schema.Mode_repair && to.Index != to.Work {
		commands = append(commands, []string{"read-tree", "--reset", to.Index})
	}
	for _, args := range commands {
		if err := g.Run(args...); err != nil {
			return err
		}
	}
	if mode == schema.Mode_repair && exists(filepath.Join(c.GitDir, "info/sparse-checkout")) {
		// Without this, the files that are left out would look deleted.
		if err := g.Run("sparse-checkout", "reapply"); err != nil {
			return err
		}
	}
	return os.Rename(index, filepath.Join(c.GitDir, "index"))
}

// remotesPrefix starts the refs that the host sends and is never told of.
const remotesPrefix = "refs/remotes/"

// refScripts returns the commands that take the remote-tracking refs, or else the others, from one state to another.
func refScripts(from, to git.State, remotes bool) (deletions, updates string) {
	if from.Work == "" {
		return "", "" // A new repository has its refs already.
	}
	var deleted, updated strings.Builder
	for name := range from.Refs {
		if to.Refs[name] == "" && strings.HasPrefix(name, remotesPrefix) == remotes {
			fmt.Fprintf(&deleted, "delete %s\n", name)
		}
	}
	for name, id := range to.Refs {
		if from.Refs[name] != id && strings.HasPrefix(name, remotesPrefix) == remotes {
			fmt.Fprintf(&updated, "update %s %s\n", name, id)
		}
	}
	return deleted.String(), updated.String()
}

// updateRefs runs each script by itself, since one transaction cannot replace a ref with a directory of refs.
func updateRefs(c git.Checkout, scripts ...string) error {
	for _, script := range scripts {
		if script == "" {
			continue
		}
		if _, err := c.Pipe(script, "update-ref", "-m", "quoll", "--stdin"); err != nil {
			return err
		}
	}
	return nil
}

func setRefs(c git.Checkout, from, to git.State) error {
	deletions, updates := refScripts(from, to, true)
	_ = updateRefs(c, deletions, updates) // What the agent has fetched may be in the way, and is newer.

	deletions, updates = refScripts(from, to, false)
	var stashes []string
	if !slices.Equal(from.Stashes, to.Stashes) {
		deletions += "delete refs/stash\n"
		stashes = to.Stashes
	}
	if err := updateRefs(c, deletions, updates); err != nil {
		return err
	}
	for _, stash := range slices.Backward(stashes) {
		if err := c.Run("update-ref", "--create-reflog", "-m", "restored by Quoll", "refs/stash", stash); err != nil {
			return err
		}
	}
	if to.Branch == "" {
		return c.Run("update-ref", "-m", "quoll", "--no-deref", "HEAD", to.Head)
	}
	return c.Run("symbolic-ref", "HEAD", to.Branch)
}
