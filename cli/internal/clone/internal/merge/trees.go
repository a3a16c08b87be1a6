// Package merge combines the user's and the agent's commits and trees. It only makes objects in a workspace, with
// the jailed git, and changes neither side.
package merge

import (
	"errors"
	"slices"

	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
)

// commits returns the tree of git's own merge of two commits, and the paths in conflict.
func commits(w *workspace.Workspace, ours, theirs string) (tree string, conflicts []string, err error) {
	records, err := w.Fields("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages",
		"--allow-unrelated-histories", ours, theirs)
	conflicted := git.ExitedOne(err)
	if err != nil && !conflicted {
		return "", nil, err
	}
	if len(records) == 0 || !git.IsID(records[0]) {
		return "", nil, errors.Join(errors.New("git merge-tree printed no tree"), err)
	}
	if conflicted && len(records) == 1 {
		return records[0], []string{"."}, nil // A directory was renamed in two ways, so no file is named.
	}
	return records[0], records[1:], nil
}

// trees merges two trees against a given base. Git 2.38 merges only commits, so each tree is put in one.
func trees(w *workspace.Workspace, base, ours, theirs string) (tree string, conflicts []string, err error) {
	if theirs == base || theirs == ours {
		return ours, nil, nil
	}
	if ours == base {
		return theirs, nil, nil
	}
	root, err := w.WriteCommit(git.WrapTree(base))
	if err != nil {
		return "", nil, err
	}
	left, err := w.WriteCommit(git.WrapTree(ours, root))
	if err != nil {
		return "", nil, err
	}
	right, err := w.WriteCommit(git.WrapTree(theirs, root))
	if err != nil {
		return "", nil, err
	}
	return commits(w, left, right)
}

// A rule may settle the conflict at one path. It is given that path's entry in each of the trees that it consults.
type rule struct {
	consults []string
	settle   func(entries []git.Entry) (result git.Entry, settled bool)
}

// resolve returns tree with its conflicts settled by a rule. If any cannot be, it returns those, and tree as it is.
func resolve(w *workspace.Workspace, tree string, conflicts []string, r rule) (string, []string, error) {
	if len(conflicts) == 0 {
		return tree, nil, nil
	}
	var listings []git.Entries
	for _, consulted := range r.consults {
		listing, err := w.List(consulted)
		if err != nil {
			return "", nil, err
		}
		listings = append(listings, listing)
	}
	edits := git.Entries{}
	var unsettled []string
	for _, name := range conflicts {
		var entries []git.Entry
		for _, listing := range listings {
			entries = append(entries, listing[name])
		}
		// A name that no tree has is one that git made up, for a file that stood in a directory's way.
		isReal := slices.ContainsFunc(entries, git.Entry.Exists)
		if entry, settled := r.settle(entries); settled && isReal {
			edits[name] = entry
		} else {
			unsettled = append(unsettled, name)
		}
	}
	if len(unsettled) > 0 {
		return tree, unsettled, nil
	}
	tree, err := w.Edit(tree, edits)
	return tree, nil, err
}
