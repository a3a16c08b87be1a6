package apply

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/hostrepo"
	"quoll/cli/internal/clone/internal/publish"
	"quoll/cli/internal/config"
	"quoll/cli/internal/refusal"
	"quoll/cli/internal/report"
	"quoll/internal/hint"
)

// This file makes sure that what is applied is what the user was shown.

// nothingShown is the fingerprint of a diff that began and got no further. No work has it.
const nothingShown = "nothing"

// version identifies what a protected file becomes.
func (f File) version() string { return strconv.Quote(f.Path + " " + f.New.Mode + " " + f.New.ID) }

// MarkDiffStarted records that a diff has begun. If it gets no further, CheckUnchanged refuses all work.
func MarkDiffStarted(s *checkpoint.Store) error {
	if s.Record.Diffed != "" {
		return nil
	}
	s.Record.Diffed = nothingShown
	return s.Save()
}

// MarkDiffed records which work the user is about to be shown, however much of it they then read.
func MarkDiffed(s *checkpoint.Store, v *View) error {
	s.Record.Diffed = v.fingerprint
	return s.Save()
}

// MarkReviewed records that all of a view's patches have been written. The contents of a binary file are in none.
func MarkReviewed(s *checkpoint.Store, v *View) error {
	for _, file := range slices.Concat(v.Files, v.Committed) {
		shownInFull := file.Patch != "" && (!file.Binary || !file.New.Exists())
		if file.RunByHost && shownInFull {
			s.Record.Reviewed = config.Union(s.Record.Reviewed, file.version())
		}
	}
	return s.Save()
}

// CheckUnchanged refuses work that is not what `quoll diff` last showed, if that has run.
func CheckUnchanged(s *checkpoint.Store, v *View) error {
	if s.Record.Diffed == "" || s.Record.Diffed == v.fingerprint {
		return nil
	}
	err := fmt.Errorf("nothing was applied, since the work of %s is not as `quoll diff` showed it", s.Name)
	return hint.Wrapf(err, "look again with `quoll diff %s`", s.Name)
}

// CheckApplicable returns a refusal.Error if a view has conflicts, or has a protected file that the user has neither
// been shown in full nor named.
func CheckApplicable(s *checkpoint.Store, v *View) error {
	if len(v.Conflicts) > 0 {
		var lines []string
		for _, conflict := range v.Conflicts {
			lines = append(lines, refusal.ConflictLine(conflict.Path, conflict.Reason))
		}
		return refusal.Conflicts(lines, mergeHints(s, v)...)
	}
	var unseen []string
	for _, file := range slices.Concat(v.Files, v.Committed) {
		isAccepted := slices.Contains(s.Record.Reviewed, file.version()) || slices.Contains(v.only, file.Path)
		if file.RunByHost && !isAccepted {
			unseen = append(unseen, file.Path)
		}
	}
	//guard:files-that-were-not-shown
	if len(unseen) > 0 {
		return refusal.Unseen(s.Name, unseen)
	}
	return nil
}

// mergeHints says how to get past a view's conflicts, with the git command that starts the merge.
func mergeHints(s *checkpoint.Store, v *View) []string {
	var hints []string
	usualBranch := hostrepo.BranchName(publish.BranchRef(s.Name))
	command := "git merge "
	if v.plan.hostIsDirty {
		command += "--autostash "
	}
	byHand := "to merge by hand, run `" + command + cmp.Or(s.Record.Published.Branch, usualBranch) + "`"
	if slices.ContainsFunc(v.Conflicts, func(c Conflict) bool { return c.Reason == reasonUnknownFile }) {
		const moveAside = "move yours aside and apply again, or drop the agent's with `quoll discard %s PATH`"
		hints = append(hints, fmt.Sprintf(moveAside, s.Name))
		byHand += ", which overwrites an ignored file"
	}
	for _, st := range v.plan.steps {
		if st.Base.Path != "" && len(st.result.Conflicts) > 0 {
			byHand += report.Escape(fmt.Sprintf(", and in %s `git merge %s`", st.Base.Path, usualBranch))
		}
	}
	hints = append(hints, byHand)
	if leftOut := s.Record.Published.LeftOut; len(leftOut) > 0 {
		const lacks = "that branch lacks its changes to your uncommitted %s; `quoll diff %s PATH` has them"
		hints = append(hints, fmt.Sprintf(lacks, report.Escape(report.Names(leftOut)), s.Name))
	}
	return hints
}
