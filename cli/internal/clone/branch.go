package clone

import (
	"errors"
	"path"
	"slices"
	"strings"

	"quoll/internal/git"
)

// This file makes the commits of the branch quoll/NAME. They hold the agent's work and none of the user's uncommitted changes,
// so the branch can be pushed, and can be merged while those changes are still in the user's working tree.

// commitUncommitted gives its commit the time of the latest checkpoint.
func (c *Clone) commitUncommitted(tree, parent, identity string) (string, error) {
	return c.work.write(newCommit(tree, []string{parent}, identity, "Uncommitted work of "+c.Name, c.record.last().Time))
}

// branchTip returns the agent's head, with one more commit for what it has not committed.
func (c *Clone) branchTip(r *repository, base, state git.State, published *Published) (string, error) {
	w, err := c.workspace()
	if err != nil || c.record.InReview {
		return state.Head, err
	}
	users, err := w.usersChanges(base)
	if err != nil {
		return "", err
	}
	head, err := w.reparent(state.Head, base.Head, c.twinOf(base))
	if err != nil {
		return "", err
	}
	if head, err = users.stripCommits(head, append(base.Commits(), c.twinOf(base))); err != nil {
		return "", err
	}
	tree, leftOut, err := users.stripUncommitted(state)
	if err != nil {
		return "", err
	}
	if tree, err = users.stripTree(tree); err != nil {
		return "", err
	}
	for _, name := range leftOut {
		published.LeftOut = append(published.LeftOut, path.Join(base.Path, name))
	}
	if base.Path == "" {
		published.Delivered, err = w.take(state.Work, base.Work, func(change git.Change) bool { return slices.Contains(leftOut, change.Path) })
		if err != nil {
			return "", err
		}
	}
	if committed, err := w.treeOf(head); err != nil || committed == tree {
		return head, err
	}
	return c.commitUncommitted(tree, head, r.identity())
}

// usersChanges are those that a base has beyond its head.
type usersChanges struct {
	w *workspace
	// committed and uncommitted are the base's two trees.
	committed, uncommitted string
	paths                  map[string]git.Change
}

func (w *workspace) usersChanges(base git.State) (u usersChanges, err error) {
	u = usersChanges{w: w, uncommitted: base.Work, paths: map[string]git.Change{}}
	if u.committed, err = w.treeOf(base.Head); err != nil {
		return u, err
	}
	changes, err := w.Changes(u.committed, u.uncommitted)
	for _, change := range changes {
		u.paths[change.Path] = change
	}
	return u, err
}

// maxStripped bounds the commits that are made again, each of which takes a few runs of git. Past it they stay as they are.
const maxStripped = 1000

// stripCommits returns tip, with the user's changes taken out of each commit that has swept them up.
func (u usersChanges) stripCommits(tip string, known []string) (string, error) {
	if len(u.paths) == 0 {
		return tip, nil
	}
	commits, err := u.w.log(tip, known)
	if err != nil || len(commits) == 0 || len(commits) > maxStripped {
		return tip, err
	}
	var ids strings.Builder
	for _, commit := range commits {
		ids.WriteString(commit.ID + "\n")
	}
	output, err := u.w.Pipe(ids.String(), "diff-tree", "--stdin", "--root", "--no-commit-id", "--no-renames", "-c", "-r", "-z", "--name-only")
	if err != nil || !slices.ContainsFunc(git.Split(output), func(name string) bool { return u.paths[name].Path != "" }) {
		return tip, err
	}
	copies := map[string]string{}
	for _, commit := range commits {
		tree, err := u.stripTree(commit.Tree)
		if err != nil {
			return "", err
		}
		parents := translate(copies, commit.Parents...)
		if tree == commit.Tree && slices.Equal(parents, commit.Parents) {
			continue
		}
		commit.Tree, commit.Parents = tree, parents
		if copies[commit.ID], err = u.w.write(commit); err != nil {
			return "", err
		}
	}
	return translate(copies, tip)[0], nil
}

// stripTree takes the user's changes out of a committed tree. A file in which the agent has rewritten them is the agent's, and stays.
func (u usersChanges) stripTree(tree string) (string, error) {
	if len(u.paths) == 0 {
		return tree, nil
	}
	changes, err := u.w.Changes(u.committed, tree)
	if err != nil {
		return "", err
	}
	edits := git.Entries{}
	var mixed []string
	for _, change := range changes {
		users, isUsers := u.paths[change.Path]
		if isUsers && users.New == change.New {
			edits[change.Path] = change.Old
		} else if isUsers && change.New.IsFile() {
			mixed = append(mixed, change.Path)
		}
	}
	if len(mixed) > 0 {
		merged, conflicts, err := u.w.mergeTrees(u.uncommitted, u.committed, tree)
		if err != nil {
			return "", err
		}
		separate, err := u.w.List(merged)
		if err != nil {
			return "", err
		}
		for _, name := range mixed {
			if !slices.Contains(conflicts, name) && separate[name].IsFile() {
				edits[name] = separate[name]
			}
		}
	}
	return u.w.Edit(tree, edits)
}

// stripUncommitted returns the agent's working tree, less the user's changes that are still uncommitted there.
// Where the agent's change to a file cannot be told apart from the user's, it leaves both out and names the file.
func (u usersChanges) stripUncommitted(state git.State) (tree string, leftOut []string, _ error) {
	head, err := u.w.treeOf(state.Head)
	if err != nil || len(u.paths) == 0 {
		return state.Work, nil, err
	}
	merged, conflicts, err := u.w.mergeTrees(u.uncommitted, head, state.Work)
	if err != nil {
		return "", nil, err
	}
	committed, committedErr := u.w.List(head)
	separate, separateErr := u.w.List(merged)
	if err := errors.Join(committedErr, separateErr); err != nil {
		return "", nil, err
	}
	edits := git.Entries{}
	for name, change := range u.paths {
		// Once the agent has committed a file, its later edits are its own.
		if committed[name] == change.Old {
			edits[name] = separate[name]
		}
	}
	for _, name := range conflicts {
		// A file that neither the user nor a commit has is one of the user's that the agent has renamed.
		_, isUsers := edits[name]
		if isUsers || u.paths[name].Path == "" && committed[name] == (git.Entry{}) && separate[name] != (git.Entry{}) {
			edits[name], leftOut = committed[name], append(leftOut, name)
		}
	}
	tree, err = u.w.Edit(state.Work, edits)
	return tree, leftOut, err
}
