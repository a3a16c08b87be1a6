package merge

import (
	"slices"
	"strings"

	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
)

// UserChanges are the user's uncommitted changes that went into a clone. Its methods take them out of the agent's
// work again, so that a branch of that work can be pushed, and can be merged while the user still has those changes.
type UserChanges struct {
	w *workspace.Workspace

	// committed is the tree of the base's head, and uncommitted that of its working tree.
	committed, uncommitted string
	byPath                 map[string]git.Change
}

// FindUserChanges returns the changes that the working tree of a base has beyond its head.
func FindUserChanges(w *workspace.Workspace, base git.State) (UserChanges, error) {
	committed, err := w.TreeOf(base.Head)
	if err != nil {
		return UserChanges{}, err
	}
	changes, err := w.Changes(committed, base.Work)
	if err != nil {
		return UserChanges{}, err
	}
	byPath := map[string]git.Change{}
	for _, change := range changes {
		byPath[change.Path] = change
	}
	return UserChanges{w: w, committed: committed, uncommitted: base.Work, byPath: byPath}, nil
}

func (u UserChanges) has(path string) bool {
	_, changed := u.byPath[path]
	return changed
}

// maxStripped bounds the commits that are made again, each of which takes a few runs of git.
// A longer history stays as it is.
const maxStripped = 1000

// StripCommits returns tip, with the user's changes taken out of each commit that has swept them up.
// The commits that known reaches stay as they are.
func (u UserChanges) StripCommits(tip string, known []string) (string, error) {
	if len(u.byPath) == 0 {
		return tip, nil
	}
	history, err := u.w.Log(tip, known)
	if err != nil || len(history) == 0 || len(history) > maxStripped {
		return tip, err
	}
	touched, err := u.touchedBy(history)
	if err != nil || !touched {
		return tip, err
	}
	copies := Rewritten{}
	for _, commit := range history {
		tree, err := u.StripTree(commit.Tree)
		if err != nil {
			return "", err
		}
		parents := copies.GetAll(commit.Parents)
		if tree == commit.Tree && slices.Equal(parents, commit.Parents) {
			continue
		}
		commit.Tree = tree
		commit.Parents = parents
		copies[commit.ID], err = u.w.WriteCommit(commit)
		if err != nil {
			return "", err
		}
	}
	return copies.Get(tip), nil
}

// touchedBy reports whether any of the commits changes a file that the user has changed.
func (u UserChanges) touchedBy(history []git.Commit) (bool, error) {
	var ids strings.Builder
	for _, commit := range history {
		ids.WriteString(commit.ID + "\n")
	}
	output, err := u.w.Pipe(ids.String(),
		"diff-tree", "--stdin", "--root", "--no-commit-id", "--no-renames", "-c", "-r", "-z", "--name-only")
	return slices.ContainsFunc(git.Split(output), u.has), err
}

// StripTree takes the user's changes out of a committed tree.
// A file in which the agent has rewritten them is the agent's, and stays as it is.
func (u UserChanges) StripTree(tree string) (string, error) {
	if len(u.byPath) == 0 {
		return tree, nil
	}
	changes, err := u.w.Changes(u.committed, tree)
	if err != nil {
		return "", err
	}
	edits := git.Entries{}
	var changedByBoth []string
	for _, change := range changes {
		switch {
		case !u.has(change.Path):
		case u.byPath[change.Path].New == change.New:
			edits[change.Path] = change.Old
		case change.New.IsFile():
			changedByBoth = append(changedByBoth, change.Path)
		}
	}
	if len(changedByBoth) == 0 {
		return u.w.Edit(tree, edits)
	}
	merged, conflicts, err := trees(u.w, u.uncommitted, u.committed, tree)
	if err != nil {
		return "", err
	}
	agentsOnly, err := u.w.List(merged)
	if err != nil {
		return "", err
	}
	for _, name := range changedByBoth {
		if !slices.Contains(conflicts, name) && agentsOnly[name].IsFile() {
			edits[name] = agentsOnly[name]
		}
	}
	return u.w.Edit(tree, edits)
}

// StripUncommitted returns the agent's working tree, less the user's changes that are still uncommitted there.
// Where the agent's change to a file cannot be told apart from the user's, it leaves both out and names the file.
func (u UserChanges) StripUncommitted(state git.State) (tree string, leftOut []string, err error) {
	head, err := u.w.TreeOf(state.Head)
	if err != nil || len(u.byPath) == 0 {
		return state.Work, nil, err
	}
	merged, conflicts, err := trees(u.w, u.uncommitted, head, state.Work)
	if err != nil {
		return "", nil, err
	}
	committed, err := u.w.List(head)
	if err != nil {
		return "", nil, err
	}
	agentsOnly, err := u.w.List(merged)
	if err != nil {
		return "", nil, err
	}
	edits := git.Entries{}
	for name, change := range u.byPath {
		// Once the agent has committed a file, its later edits are its own.
		if committed[name] == change.Old {
			edits[name] = agentsOnly[name]
		}
	}
	for _, name := range conflicts {
		_, isUsers := edits[name]
		// A file that neither the user nor a commit has is one of the user's that the agent has renamed.
		isRenamed := !u.has(name) && !committed[name].Exists() && agentsOnly[name].Exists()
		if isUsers || isRenamed {
			edits[name] = committed[name]
			leftOut = append(leftOut, name)
		}
	}
	tree, err = u.w.Edit(state.Work, edits)
	return tree, leftOut, err
}
