package merge

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
)

// Rewritten maps commits to the copies that replace them.
type Rewritten map[string]string

// Get returns a commit's copy, or the commit if it has none.
func (r Rewritten) Get(id string) string { return cmp.Or(r[id], id) }

// GetAll is Get for each of some commits.
func (r Rewritten) GetAll(ids []string) []string {
	replaced := slices.Clone(ids)
	for i, id := range ids {
		replaced[i] = r.Get(id)
	}
	return replaced
}

// Reparent returns tip, with the commits that descend from old made again on twin, which has the same tree as old.
// With no twin, it returns tip as it is.
func Reparent(w *workspace.Workspace, tip, old, twin string) (string, error) {
	if twin == "" {
		return tip, nil
	}
	history, err := w.Log(tip, []string{old, twin})
	if err != nil {
		return "", err
	}
	copies := Rewritten{old: twin}
	for _, commit := range history {
		if !slices.ContainsFunc(commit.Parents, func(id string) bool { return copies[id] != "" }) {
			continue
		}
		commit.Parents = copies.GetAll(commit.Parents)
		copies[commit.ID], err = w.WriteCommit(commit)
		if err != nil {
			return "", err
		}
	}
	return copies.Get(tip), nil
}

// rebase makes the agent's commits from start to tip again on the host's head.
// If one of them conflicts though all of them together do not, it and the rest are squashed into one commit.
func rebase(w *workspace.Workspace, s Sides, start, tip string) (Result, error) {
	target, conflicts, err := rebasedTree(w, s, start, tip)
	if err != nil || len(conflicts) > 0 {
		return Result{Head: s.Host.Head, Conflicts: conflicts}, err
	}
	history, err := w.Log(tip, []string{start, s.Host.Head}, "--no-merges")
	if err != nil {
		return Result{}, err
	}
	head, unpicked, err := cherryPick(w, s.Host.Head, history)
	if err != nil {
		return Result{}, err
	}
	tree, err := w.TreeOf(head)
	if err != nil || tree == target {
		return Result{Head: head}, err
	}
	message := s.Message
	if len(unpicked) > 0 {
		message = joinMessages(unpicked)
	}
	head, err = w.WriteCommit(workspace.NewCommit(target, []string{head}, s.Identity, message, time.Now()))
	return Result{Head: head}, err
}

// rebasedTree returns the tree of the host's head, with all the changes from start to tip made at once.
func rebasedTree(w *workspace.Workspace, s Sides, start, tip string) (string, []string, error) {
	startTree, err := w.TreeOf(start)
	if err != nil {
		return "", nil, err
	}
	tipTree, err := w.TreeOf(tip)
	if err != nil {
		return "", nil, err
	}
	hostTree, err := w.TreeOf(s.Host.Head)
	if err != nil {
		return "", nil, err
	}
	tree, conflicts, err := trees(w, startTree, hostTree, tipTree)
	if err != nil || s.Host.Head == "" {
		return tree, conflicts, err
	}
	return resolve(w, tree, conflicts, onlyCommitted(s))
}

// cherryPick makes commits again on head, and drops those that change nothing there. None may be a merge.
// It returns the new head, and the commits from the first that conflicts.
func cherryPick(w *workspace.Workspace, head string, history []git.Commit) (string, []git.Commit, error) {
	tree, err := w.TreeOf(head)
	if err != nil {
		return "", nil, err
	}
	for i, commit := range history {
		parent := ""
		if len(commit.Parents) > 0 {
			parent = commit.Parents[0]
		}
		parentTree, err := w.TreeOf(parent)
		if err != nil {
			return "", nil, err
		}
		picked, conflicts, err := trees(w, parentTree, tree, commit.Tree)
		if err != nil {
			return "", nil, err
		}
		if len(conflicts) > 0 {
			return head, history[i:], nil
		}
		if picked == tree {
			continue
		}
		tree = picked
		commit.Tree = picked
		commit.Parents = nil
		if head != "" {
			commit.Parents = []string{head}
		}
		head, err = w.WriteCommit(commit)
		if err != nil {
			return "", nil, err
		}
	}
	return head, nil, nil
}

func joinMessages(history []git.Commit) string {
	var messages []string
	for _, commit := range history {
		messages = append(messages, strings.TrimSpace(commit.Message))
	}
	return strings.Join(messages, "\n\n")
}
