package merge

import (
	"cmp"
	"slices"
	"time"

	"quoll/cli/internal/clone/internal/workspace"
	"quoll/internal/git"
)

// Sides are the three states of one repository that a merge needs.
type Sides struct {
	Base, Host, Agent git.State

	// Twin is the commit that stands for the base's head on the host, if the host has a signed copy of that.
	Twin string

	// Identity and Message are for a merge commit, if one is needed.
	Identity, Message string

	// IntoAgent says that the result is for the guest, whose commit is then the first parent of a merge commit.
	// Otherwise it is for the host.
	IntoAgent bool
}

// Result is what one side becomes. If there are Conflicts, the other fields must not be used.
type Result struct {
	Head, Index, Work string

	// AgentTip is the commit in Head's history that stands for the agent's head, if one has the same tree.
	AgentTip string

	Conflicts []string
}

// Merge brings the other side's commits and uncommitted changes into one side.
func Merge(w *workspace.Workspace, s Sides) (Result, error) {
	into, from := s.Host, s.Agent
	if s.IntoAgent {
		into, from = s.Agent, s.Host
	}
	work, workConflicts, err := trees(w, s.Base.Work, into.Work, from.Work)
	if err != nil {
		return Result{}, err
	}
	result, err := joinHeads(w, s)
	if err != nil {
		return Result{}, err
	}
	result.Work = work
	result.Index = into.Index
	if result.Head != into.Head && len(result.Conflicts) == 0 {
		result.Index, result.Conflicts, err = rebaseIndex(w, into, s.Base, result.Head)
		if err != nil {
			return Result{}, err
		}
	}
	result.Conflicts = append(result.Conflicts, workConflicts...)
	slices.Sort(result.Conflicts)
	result.Conflicts = slices.Compact(result.Conflicts)
	return result, nil
}

// rebaseIndex returns an index that has what a side has staged, on top of a new head.
func rebaseIndex(w *workspace.Workspace, side, base git.State, head string) (string, []string, error) {
	before, err := w.TreeOf(side.Head)
	if err != nil {
		return "", nil, err
	}
	after, err := w.TreeOf(head)
	if err != nil {
		return "", nil, err
	}
	index, conflicts, err := trees(w, before, side.Index, after)
	if err != nil {
		return "", nil, err
	}
	// A staged version can give way if the working tree has it too, or if the other side started from it.
	return resolve(w, index, conflicts, rule{
		consults: []string{side.Index, side.Work, base.Index, after},
		settle: func(entries []git.Entry) (git.Entry, bool) {
			staged, working, stagedInBase, inNewHead := entries[0], entries[1], entries[2], entries[3]
			return inNewHead, staged == working || staged == stagedInBase
		},
	})
}

// joinHeads finds a commit that has the host's head and the agent's commits. It never rewrites the user's commits.
// It sets only Head, AgentTip and Conflicts.
func joinHeads(w *workspace.Workspace, s Sides) (Result, error) {
	if s.Agent.Head == s.Base.Head || s.Agent.Head == "" {
		return Result{Head: s.Host.Head, AgentTip: s.Twin}, nil
	}
	// A submodule that is on no branch goes wherever the agent has checked it out.
	isDetachedSubmodule := s.Host.Path != "" && s.Host.Branch == ""
	if s.Host.Head == s.Base.Head && (s.IntoAgent || isDetachedSubmodule) {
		return Result{Head: s.Agent.Head}, nil
	}

	tip, err := Reparent(w, s.Agent.Head, s.Base.Head, s.Twin)
	if err != nil {
		return Result{}, err
	}
	hostHasTip, err := w.IsAncestor(tip, s.Host.Head)
	if err != nil {
		return Result{}, err
	}
	if hostHasTip {
		return Result{Head: s.Host.Head, AgentTip: tip}, nil
	}
	canFastForward, err := w.IsAncestor(s.Host.Head, tip)
	if err != nil {
		return Result{}, err
	}
	start := cmp.Or(s.Twin, s.Base.Head)
	hostHasStart, err := w.IsAncestor(start, s.Host.Head)
	if err != nil {
		return Result{}, err
	}
	switch {
	case !hostHasStart:
		// The user has amended, rebased or left the base. A merge would bring back the commits that they gave up.
		return rebase(w, s, start, tip)
	case canFastForward:
		return Result{Head: tip, AgentTip: tip}, nil
	default:
		return mergeCommit(w, s, tip)
	}
}

// mergeCommit joins the host's head and the agent's tip in a new commit.
func mergeCommit(w *workspace.Workspace, s Sides, tip string) (Result, error) {
	tree, conflicts, err := commits(w, s.Host.Head, tip)
	if err != nil {
		return Result{}, err
	}
	tree, conflicts, err = resolve(w, tree, conflicts, onlyCommitted(s))
	if err != nil || len(conflicts) > 0 {
		return Result{AgentTip: tip, Conflicts: conflicts}, err
	}
	parents := []string{s.Host.Head, tip}
	if s.IntoAgent {
		slices.Reverse(parents)
	}
	head, err := w.WriteCommit(workspace.NewCommit(tree, parents, s.Identity, s.Message, time.Now()))
	return Result{Head: head, AgentTip: tip}, err
}

// onlyCommitted settles a conflict in which one side has only committed a change that went in uncommitted.
// The other side's version wins.
func onlyCommitted(s Sides) rule {
	return rule{
		consults: []string{s.Base.Work, s.Host.Head, s.Agent.Head},
		settle: func(entries []git.Entry) (git.Entry, bool) {
			wentIn, hosts, agents := entries[0], entries[1], entries[2]
			if !wentIn.Exists() {
				return git.Entry{}, false
			}
			if hosts == wentIn {
				return agents, true
			}
			return hosts, agents == wentIn
		},
	}
}
