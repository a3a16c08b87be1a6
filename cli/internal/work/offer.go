package work

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/patch"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/audit"
)

// This file tells the user of the work that waits when an agent, a run or a VM has ended.

// Past these, the files that the host's tools may run are not put before the question.
// The user has to ask for the diff.
const (
	maxProtectedLines = 200
	maxProtectedBytes = 200 * maxProtectedLines
)

// ReportKept tells the user of the work that outlives a VM.
func ReportKept(m vm.Manager, name string) {
	w, err := Open(m, name, nil)
	if err != nil {
		warnUnlisted(name, err)
		return
	}
	defer w.Close()
	waiting, _ := w.sayBranches()
	w.sayKept(waiting)
}

func warnUnlisted(name string, err error) {
	report.Say(fmt.Sprintf("warning: the changes of %s are kept, and cannot be listed: %v", name, err))
}

// sayKept says what waits in the review, and in the clones.
func (w *Held) sayKept(inClones []string) {
	waiting := inClones
	inReview, err := w.removeIfEmpty(context.Background())
	if err != nil {
		warnUnlisted(w.name, err)
	} else if inReview != "" {
		w.sayHeld()
		waiting = append(waiting, inReview)
	}
	if len(waiting) > 0 {
		report.Advise("kept "+strings.Join(waiting, " and ")+" for review",
			fmt.Sprintf("see them with `quoll diff %s`, then run `quoll apply %[1]s` or `quoll discard %[1]s`", w.name))
	}
}

// sayHeld names the changes to live shares that the host has not got.
func (w *Held) sayHeld() {
	var names []string
	isInWorkingTree := false
	for _, change := range w.changes {
		if share := w.review.Shares[change.Share]; share.Live() {
			names = append(names, change.Name)
			isInWorkingTree = isInWorkingTree || !strings.Contains(share.Host+"/"+change.Path, "/.git/")
		}
	}
	if len(names) == 0 {
		return
	}
	message := report.Escape("held the changes to " + report.Names(names) + ", which your own tools may run")
	if isInWorkingTree {
		message += "\nyour folder still has its own versions, so if the guest has committed these or switched " +
			"branches, your next `git commit -a` would take them back"
	}
	report.Say(message)
}

// WatchHeld returns a function that tells the user of a running VM's held files, if any has been held since now.
func WatchHeld(m vm.Manager, name string) (sayHeld func()) {
	journal := m.Journal(name)
	cursor := journal.End()
	return func() {
		lines, _ := journal.Read(&cursor) // The command's own status matters more.
		if slices.ContainsFunc(lines, func(line audit.JournalLine) bool { return line.Kind == audit.EventHold }) {
			ReportKept(m, name)
		}
	}
}

// Offer shows what an agent that has ended holds for the user.
// For a clone's work it asks what to do, if there is a terminal.
func Offer(ctx context.Context, m vm.Manager, name string, s config.Spec) error {
	w, err := Open(m, name, nil)
	if err != nil {
		return err
	}
	defer w.Close()
	mayAsk := prompt.Possible() && len(s.Clones()) > 0
	patches := clone.NoPatches
	if mayAsk {
		patches = clone.TextPatches
	}
	if err := w.load(ctx, patches); err != nil {
		return err
	}
	w.sayCommits()
	if rows := w.cloneRows(); len(rows) > 0 {
		report.Plain(strings.Join(patch.Stat(rows, maxListed), "\n"))
	}
	if len(w.changes) > 0 || w.isEmpty() && slices.ContainsFunc(s.Shares, config.Share.Holds) {
		sayChanges(w.changes, " in the VM")
	}
	waiting, branch := w.sayBranches()
	if !mayAsk || len(waiting) == 0 || len(w.changes) > 0 {
		w.sayKept(waiting)
		return nil
	}
	if err := w.showProtected(ctx); err != nil {
		return err
	}
	return w.askWhatToDo(ctx, waiting, branch)
}

func (w *Held) askWhatToDo(ctx context.Context, waiting []string, branch string) error {
	question := fmt.Sprintf("[a]pply, [k]eep as the branch %s, see the [d]iff, or decide [L]ater?", branch)
	for {
		answer, _ := prompt.Line(ctx, question) // No answer is "later".
		switch answer {
		case "a", "apply":
			return ExplainRefusal(w.applyLoaded(ctx))
		case "k", "keep":
			return w.keep(ctx, branch)
		case "d", "diff":
			if err := w.ShowPatches(ctx); err != nil {
				return err
			}
		case "", "l", "later":
			w.sayKept(waiting)
			return nil
		}
	}
}

// sayBranches says where each clone's work is, and returns what waits and the branch that has it.
func (w *Held) sayBranches() (waiting []string, branch string) {
	for _, held := range w.clones {
		status, err := clone.StatusOf(held.place)
		if err != nil {
			continue // `quoll diff` says why.
		}
		sayBranch(status)
		if status.HasWaitingWork() && !status.InReview {
			waiting = append(waiting, status.Latest.Work())
			branch = status.Published.Branch
		}
	}
	return waiting, branch
}

// sayBranch says where a clone's work is in the user's repository, if that has the latest checkpoint.
func sayBranch(status clone.Status) {
	published := status.Published
	if published.Number != status.Latest.Number {
		return
	}
	var lines []string
	add := func(line string) { lines = append(lines, report.Escape(line)) }
	if status.Latest.HasWork() && published.Branch != "" {
		add("the work is on the branch " + published.Branch)
	}
	if len(published.LeftOut) > 0 {
		add("that lacks its changes to " + report.Names(published.LeftOut) + ", which rest on your uncommitted ones")
	}
	if len(published.Others) > 0 {
		add("its other branches, stashes and worktrees are in your repository as " + report.Names(published.Others))
	}
	if len(lines) > 0 {
		report.Say(strings.Join(lines, "\n"))
	}
}

// showProtected shows whole the files that the host's tools may run, so that the answer can cover them.
func (w *Held) showProtected(ctx context.Context) error {
	var text strings.Builder
	for _, held := range w.clones {
		for _, file := range slices.Concat(held.view.Files, held.view.Committed) {
			if file.RunByHost {
				text.WriteString(file.Patch)
			}
		}
	}
	if text.Len() == 0 {
		return nil
	}
	if strings.Count(text.String(), "\n") > maxProtectedLines || text.Len() > maxProtectedBytes {
		report.Say("your own tools may run some of these files, so they are applied only once you have seen the diff")
		return nil
	}
	report.Say("your own tools may run these:")
	if _, err := fmt.Fprint(os.Stderr, patch.Visible(text.String())); err != nil {
		return err
	}
	return w.eachView(ctx, (*clone.Clone).MarkReviewed)
}

func (w *Held) keep(ctx context.Context, branch string) error {
	if err := w.eachView(ctx, func(c *clone.Clone, _ *clone.View) error { return c.Keep() }); err != nil {
		return err
	}
	report.Say("kept as the branch " + branch)
	return nil
}

// RemoveVM removes a VM, and tells the user of the work that it leaves.
func RemoveVM(m vm.Manager, v store.VM, force bool) error {
	if err := m.Remove(v, force); err != nil {
		return err
	}
	ReportKept(m, v.Name)
	return nil
}
