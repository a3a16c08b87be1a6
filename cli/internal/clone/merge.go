package clone

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"quoll/internal/git"
)

// This file merges commits and trees in the workspace. It changes neither side.

// mergeCommits returns the tree of git's own merge, and the paths in conflict.
func (w *workspace) mergeCommits(ours, theirs string) (tree string, conflicts []string, _ error) {
	records, err := w.Fields("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories", ours, theirs)
	if err != nil && !git.SaidNo(err) {
		return "", nil, err
	} else if len(records) == 0 || !git.IsID(records[0]) {
		return "", nil, errors.Join(errors.New("git merge-tree printed no tree"), err)
	}
	if err != nil && len(records) == 1 {
		return records[0], []string{"."}, nil // A directory was renamed in two ways.
	}
	return records[0], records[1:], nil
}

// mergeTrees is mergeCommits with a base of our choosing.
func (w *workspace) mergeTrees(base, ours, theirs string) (tree string, conflicts []string, _ error) {
	switch {
	case theirs == base || theirs == ours:
		return ours, nil, nil
	case ours == base:
		return theirs, nil, nil
	}
	root, err := w.write(git.Carrier(base))
	if err != nil {
		return "", nil, err
	}
	left, leftErr := w.write(git.Carrier(ours, root))
	right, rightErr := w.write(git.Carrier(theirs, root))
	if err := errors.Join(leftErr, rightErr); err != nil {
		return "", nil, err
	}
	return w.mergeCommits(left, right)
}

// resolve settles conflicts by a rule, which is given each path's entries in some trees. It returns those that are left.
func (w *workspace) resolve(tree string, conflicts, trees []string, rule func([]git.Entry) (git.Entry, bool)) (_ string, left []string, _ error) {
	if len(conflicts) == 0 {
		return tree, nil, nil
	}
	var listings []git.Entries
	for _, other := range trees {
		listing, err := w.List(other)
		if err != nil {
			return "", nil, err
		}
		listings = append(listings, listing)
	}
	edits := git.Entries{}
	for _, name := range conflicts {
		var entries []git.Entry
		for _, listing := range listings {
			entries = append(entries, listing[name])
		}
		// A name that no tree has is one that git made up, for a file that stood in a directory's way.
		named := slices.ContainsFunc(entries, func(e git.Entry) bool { return e != git.Entry{} })
		if entry, settled := rule(entries); settled && named {
			edits[name] = entry
		} else {
			left = append(left, name)
		}
	}
	if len(left) > 0 {
		return tree, left, nil
	}
	tree, err := w.Edit(tree, edits)
	return tree, nil, err
}

// Sides are the three states of one repository.
type sides struct {
	base, host, agent git.State
	// twin stands for the base's head on the host, if that has it signed.
	twin string
	// identity and message are for a merge commit.
	identity, message string
	// intoAgent says that the result is for the guest, whose commit is then a merge's first parent.
	intoAgent bool
}

// A merged is what one side becomes.
type merged struct {
	head, index, work string
	// tip is the agent's head as head has it, if it is there with the same tree.
	tip       string
	conflicts []string
}

// merge brings the other side's commits and uncommitted changes into one side.
func (w *workspace) merge(s sides) (m merged, err error) {
	into, from := s.host, s.agent
	if s.intoAgent {
		into, from = s.agent, s.host
	}
	var workConflicts []string
	if m.work, workConflicts, err = w.mergeTrees(s.base.Work, into.Work, from.Work); err != nil {
		return m, err
	}
	if err := w.joinHeads(s, &m); err != nil {
		return m, err
	}
	m.index = into.Index
	if m.head != into.Head && len(m.conflicts) == 0 {
		if m.index, m.conflicts, err = w.carryIndex(into, s.base, m.head); err != nil {
			return m, err
		}
	}
	m.conflicts = append(m.conflicts, workConflicts...)
	slices.Sort(m.conflicts)
	m.conflicts = slices.Compact(m.conflicts)
	return m, nil
}

// carryIndex returns a side's index with what it has staged laid over a new head.
func (w *workspace) carryIndex(side, base git.State, head string) (string, []string, error) {
	before, beforeErr := w.treeOf(side.Head)
	after, afterErr := w.treeOf(head)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return "", nil, err
	}
	index, conflicts, err := w.mergeTrees(before, side.Index, after)
	if err != nil {
		return "", nil, err
	}
	// A staged version can give way if the working tree has it too, or the other side started from it.
	return w.resolve(index, conflicts, []string{side.Index, side.Work, base.Index, after}, func(e []git.Entry) (git.Entry, bool) {
		return e[3], e[0] == e[1] || e[0] == e[2]
	})
}

// joinHeads finds a commit that has the host's head and the agent's commits. It never rewrites the user's.
func (w *workspace) joinHeads(s sides, m *merged) (err error) {
	hostHead, start := s.host.Head, s.base.Head
	switch {
	case s.agent.Head == start || s.agent.Head == "":
		m.head, m.tip = hostHead, s.twin
		return nil
	case hostHead == start && (s.intoAgent || s.host.Path != "" && s.host.Branch == ""):
		// A submodule is on no branch, and goes wherever the agent has checked it out.
		m.head = s.agent.Head
		return nil
	}
	if m.tip, err = w.reparent(s.agent.Head, start, s.twin); err != nil {
		return err
	} else if s.twin != "" {
		start = s.twin
	}
	if included, err := w.isAncestor(m.tip, hostHead); included || err != nil {
		m.head = hostHead
		return err
	}
	if behind, err := w.isAncestor(hostHead, m.tip); err != nil {
		return err
	} else if forward, err := w.isAncestor(start, hostHead); err != nil {
		return err
	} else if !forward {
		// The user has amended, rebased or left the base. A merge would bring back the commits that they gave up.
		return w.replay(s, start, m)
	} else if behind {
		m.head = m.tip
		return nil
	}
	tree, conflicts, err := w.mergeCommits(hostHead, m.tip)
	if err != nil {
		return err
	}
	if tree, m.conflicts, err = w.resolveCommitted(tree, conflicts, s); err != nil || len(m.conflicts) > 0 {
		return err
	}
	parents := []string{hostHead, m.tip}
	if s.intoAgent {
		slices.Reverse(parents)
	}
	m.head, err = w.write(newCommit(tree, parents, s.identity, s.message, time.Now()))
	return err
}

// resolveCommitted settles the conflicts in which one side has only committed a change that went in uncommitted.
func (w *workspace) resolveCommitted(tree string, conflicts []string, s sides) (string, []string, error) {
	return w.resolve(tree, conflicts, []string{s.base.Work, s.host.Head, s.agent.Head}, func(e []git.Entry) (git.Entry, bool) {
		switch {
		case e[0] == git.Entry{}:
			return git.Entry{}, false
		case e[1] == e[0]:
			return e[2], true
		}
		return e[1], e[2] == e[0]
	})
}

func newCommit(tree string, parents []string, identity, message string, at time.Time) git.Commit {
	who := fmt.Sprintf("%s %d %s", identity, at.Unix(), at.Local().Format("-0700"))
	parents = slices.DeleteFunc(parents, func(id string) bool { return id == "" })
	return git.Commit{Tree: tree, Parents: parents, Author: who, Committer: who, Message: message + "\n"}
}

// reparent returns tip, with the commits that descend from old made again on its twin.
func (w *workspace) reparent(tip, old, twin string) (string, error) {
	if twin == "" {
		return tip, nil
	}
	commits, err := w.log(tip, []string{old, twin})
	if err != nil {
		return "", err
	}
	copies := map[string]string{old: twin}
	for _, commit := range commits {
		if !slices.ContainsFunc(commit.Parents, func(id string) bool { return copies[id] != "" }) {
			continue
		}
		commit.Parents = translate(copies, commit.Parents...)
		if copies[commit.ID], err = w.write(commit); err != nil {
			return "", err
		}
	}
	return translate(copies, tip)[0], nil
}

// translate returns each id's copy, or the id if it has none.
func translate(copies map[string]string, ids ...string) []string {
	translated := slices.Clone(ids)
	for i, id := range ids {
		if copies[id] != "" {
			translated[i] = copies[id]
		}
	}
	return translated
}

// replay makes the agent's commits again on the host's head, as a rebase would.
// If one of them conflicts though all of them together do not, it and the rest become one commit.
func (w *workspace) replay(s sides, start string, m *merged) error {
	tip := m.tip
	m.tip, m.head = "", s.host.Head
	startTree, startErr := w.treeOf(start)
	tipTree, tipErr := w.treeOf(tip)
	tree, err := w.treeOf(m.head)
	if err := errors.Join(startErr, tipErr, err); err != nil {
		return err
	}
	target, conflicts, err := w.mergeTrees(startTree, tree, tipTree)
	if err != nil {
		return err
	}
	if m.head != "" {
		target, conflicts, err = w.resolveCommitted(target, conflicts, s)
	}
	if m.conflicts = conflicts; err != nil || len(conflicts) > 0 {
		return err
	}
	commits, err := w.log(tip, []string{start, m.head}, "--no-merges")
	if err != nil {
		return err
	}
	for ; len(commits) > 0; commits = commits[1:] {
		commit := commits[0]
		parentTree, err := w.treeOf(strings.Join(commit.Parents, ""))
		if err != nil {
			return err
		}
		next, conflicts, err := w.mergeTrees(parentTree, tree, commit.Tree)
		if err != nil {
			return err
		}
		if len(conflicts) > 0 {
			break
		} else if next == tree {
			continue
		}
		tree = next
		commit.Tree, commit.Parents = tree, strings.Fields(m.head)
		if m.head, err = w.write(commit); err != nil {
			return err
		}
	}
	if tree == target {
		return nil
	}
	var messages []string
	for _, commit := range commits {
		messages = append(messages, strings.TrimSpace(commit.Message))
	}
	if len(messages) == 0 {
		messages = []string{s.message}
	}
	m.head, err = w.write(newCommit(target, []string{m.head}, s.identity, strings.Join(messages, "\n\n"), time.Now()))
	return err
}
